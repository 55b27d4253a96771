#!/usr/bin/env bash
# fetched.sh COMMAND CMAKE_OPTION...: a project builds Fusewright by FetchContent, from a repository that is made of the
# files as they are now. COMMAND makes the plan to read. Without -DFW_RUNTIME_ONLY=ON this takes minutes.
# shellcheck source=tests/packaging/common.sh
source tests/packaging/common.sh

readonly repository=$work/fusewright.git build=$work/build

# Neither the user's settings nor a repository that the tests were started from may reach git.
unset "${!GIT_@}"
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
snapshot() { git --git-dir="$repository" --work-tree=. -c user.name=test -c user.email=test@invalid "$@"; }

git init --quiet --bare --initial-branch=main --template= "$repository"
mkdir "$repository/info"
find . -mindepth 2 -name CMakeCache.txt -printf '%h\n' | cut -c 2- >"$repository/info/exclude"
snapshot add --all
snapshot commit --quiet --message=Snapshot

configure_project "$build" -DREPOSITORY="file://$repository" "${@:2}"
cmake --build "$build" >"$work/log" || fail "$(cat "$work/log")"
make_plan "$1"
check_runtime_programs "$build"
if [[ ${*:2} != *-DFW_RUNTIME_ONLY=ON* ]]; then check_compiler_programs "$build"; fi

# The project itself checks that its settings are untouched.
[[ $(ctest --test-dir "$build" --show-only) == *"Total Tests: 0"* ]] || fail "the project has gained tests"
[[ ! -e $build/compile_commands.json ]] || fail "the project has gained compile_commands.json"
DESTDIR=$work/staged cmake --install "$build"
[[ ! -e $work/staged ]] || fail "the project installs Fusewright's files"
