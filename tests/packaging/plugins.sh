#!/usr/bin/env bash
# plugins.sh BUILD BINDIR LIBDIR CMAKE_OPTION...: the manual's plug-ins build outside the tree against an installed
# copy, and do what the manual says. The options say where NVRTC is.
# shellcheck source=tests/packaging/common.sh
source tests/packaging/common.sh

readonly root=$work/installed
export PATH=$root$2:$PATH CUDA_VISIBLE_DEVICES=
for component in runtime compiler; do DESTDIR=$root cmake --install "$1" --component "$component" >/dev/null; done
export Fusewright_DIR=$root$3/cmake/Fusewright
cp -r docs/examples/side_by_side docs/examples/nvrtc_backend "$work"

# says FRAGMENT COMMAND...: it succeeds and says that.
says() {
    local printed
    printed=$("${@:2}" 2>&1) || fail "${*:2}: $printed"
    [[ $printed =~ $1 ]] || fail "${*:2} did not say '$1': $printed"
}

echo "The tutorial's code is the example's, and its commands run"
source_file=docs/examples/side_by_side/side_by_side.c
(($(wc -l <"$source_file") < 80)) || fail "the pass has grown too long"
# shellcheck disable=SC2016 # the backquotes are Markdown's
diff <(sed -n '/^```c$/,/^```$/{/^```/!p}' docs/tutorial.md) "$source_file"
# shellcheck disable=SC2016
sed -n '/^```sh$/,/^```$/{/^```/!p}' docs/tutorial.md >"$work/tutorial.sh"
cd "$work/side_by_side"
says 'default +12 .*default,side-by-side +1 ' bash -e ../tutorial.sh
plugin=(--plugin build/side_by_side.so)
says 'side-by-side +Fuses neighbouring' fusewright opt "${plugin[@]}" "${plugin[@]}" --passes list
expect_refusal 'there is no pass "side-by-side"' fusewright opt momentum.fwg --passes side-by-side

echo "The example backend conforms, and its plans run without it"
cd "$work/nvrtc_backend"
cmake -S . -B build --log-level=WARNING "${@:4}"
cmake --build build
backend=(--plugin build/nvrtc_backend.so --backend nvrtc)
says 'all +[6-9][0-9] +[0-9]+ +0$' fusewright conform "${backend[@]}" --device emulator
says 'momentum: 12 kernels on the nvrtc backend' fusewright explain ../side_by_side/momentum.fwg "${backend[@]}"
fusewright compile ../project/scale.fwg "${backend[@]}" --target sm_90 -o scale.fwp
says 'a plan of the nvrtc backend' fusewright describe scale.fwp
printf '\x38\0\0\0\0\0\0\0%-56s\0\0\x40\x40' '{"x":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}' >x.safetensors
fusewright run scale.fwp --device emulator --inputs x.safetensors --outputs y.safetensors
[[ $(tail -c 4 y.safetensors | od -An -tf4 | tr -d ' ') == 7 ]] || fail "2 * 3 + 1 is not 7"
