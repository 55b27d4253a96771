#!/usr/bin/env bash
# public_headers.sh CC: each public header compiles alone, as C and as C++. Runs from the repository's root.
set -euo pipefail

flags=(-fsyntax-only -Wall -Wextra -Wpedantic -Werror -Iinclude)
for header in include/fusewright/*.h; do
    source="#include <${header#include/}>"
    "$1" "${flags[@]}" -x c -std=c17 - <<<"$source"
    "$1" "${flags[@]}" -x c++ -std=c++11 - <<<"$source"
done
