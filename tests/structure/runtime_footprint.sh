#!/usr/bin/env bash
# runtime_footprint.sh RUNTIME_LIBRARY: stripped, it is under 300 KB, and it needs only the C library.
set -euo pipefail

readonly SIZE_LIMIT=300000

fail() {
    echo "libfusewright_rt $1"
    exit 1
}

stripped=$(mktemp)
trap 'rm -f "$stripped"' EXIT
strip -o "$stripped" "$1"
size=$(wc -c <"$stripped")
((size < SIZE_LIMIT)) || fail "has $size bytes, and must stay under $SIZE_LIMIT"

# The dynamic loader is the part of the C library that has thread-local storage, and libc.so.6 itself needs it.
needed=$(objdump --private-headers "$1" | awk '$1 == "NEEDED" && $2 !~ /^ld-linux/ { print $2 }')
[[ $needed == libc.so.6 ]] || fail "needs more than libc.so.6: $needed"

# A call into libm would link all the same, and fail only in a program without it.
unresolved=$(ldd -r "$1" 2>&1 | sed -n '/undefined symbol/p')
[[ -z $unresolved ]] || fail "calls what libc lacks: $unresolved"
