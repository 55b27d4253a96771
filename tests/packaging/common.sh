# shellcheck shell=bash
# Sourced by the tests here, which run from the repository's root. Copies project/ into the temporary folder $work.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r tests/packaging/project "$work/project"
export FUSEWRIGHT_CACHE=off
unset LD_LIBRARY_PATH CMAKE_BUILD_TYPE CMAKE_EXPORT_COMPILE_COMMANDS

fail() {
    echo "FAILED: $*"
    exit 1
}

# expect TEXT COMMAND...: it succeeds and prints exactly that.
expect() {
    local printed
    printed=$("${@:2}") || fail "${*:2}"
    [[ $printed == "$1" ]] || fail "${*:2} printed '$printed', not '$1'"
}

# expect_refusal FRAGMENT COMMAND...: it fails and says that.
expect_refusal() {
    local printed
    ! printed=$("${@:2}" 2>&1) || fail "${*:2} succeeded"
    [[ $printed == *"$1"* ]] || fail "${*:2} did not say '$1': $printed"
}

# configure_project BUILD CMAKE_OPTION...
configure_project() { cmake -S "$work/project" -B "$1" --log-level=WARNING "${@:2}"; }

# make_plan COMMAND
make_plan() { "$1" compile "$work/project/scale.fwg" --backend ptx --target sm_90 -o "$work/scale.fwp"; }

check_compile_and_run() { expect '3 5 7 9' "$1" "$work/project/scale.fwg"; }

check_needs_only_runtime() {
    local loaded
    loaded=$(ldd "$1")
    [[ $loaded == *libfusewright_rt.so.0* && ! $loaded =~ lib(fusewright|m)\.so ]] || fail "$1 loads $loaded"
}

check_read_plan() {
    expect 'scale for sm_90: x f32[4] y f32[4]' "$1" "$work/scale.fwp"
    check_needs_only_runtime "$1"
}

# check_runtime_programs BUILD
check_runtime_programs() {
    check_read_plan "$1/read_plan"
    expect_refusal "libfusewright_rt has no emulator" "$1/run_embedded" emulator
    check_needs_only_runtime "$1/run_embedded"
}

# check_compiler_programs BUILD
check_compiler_programs() {
    check_compile_and_run "$1/compile_and_run"
    check_compile_and_run "$1/with_both_libraries"
    expect '3 5 7 9' "$1/emulate_embedded" emulator,target=sm_80
    expect '3 5 7 9' "$1/emulate_embedded" emulator,target=sm_90
    cmp "$1/scale.fwp" "$work/scale.fwp"
}
