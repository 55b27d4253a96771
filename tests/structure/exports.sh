#!/usr/bin/env bash
# exports.sh CC LIBRARY RUNTIME_LIBRARY: the libraries export the public functions and nothing else, so that the LLVM
# inside can share a process with another. Runs from the repository's root.
set -euo pipefail

# declared_in HEADER...: the functions marked FW_API there and in what they include.
declared_in() {
    cat "$@" | "$compiler" -E -P -Iinclude -x c - | tr -d '\n' | tr ';' '\n' | grep -F 'visibility("default")' |
        grep -oP '\)\)[^(]*\b\Kfw_\w+(?=\()' | sort -u
}

exported_by() { nm --dynamic --defined-only --format=just-symbols "$1" | sort; }

# compare LIBRARY HEADER...
compare() {
    diff --unified=0 --label "declared in ${*:2}" --label "exported by $1" <(declared_in "${@:2}") <(exported_by "$1")
}

compiler=$1
compare "$2" include/fusewright/*.h
compare "$3" include/fusewright/runtime.h
