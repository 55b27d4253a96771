#!/usr/bin/env bash
# Includes point one way only. Runs from the repository's root.
set -euo pipefail

# A file obeys the row with the longest prefix of its path. Beside the public headers and the system's, it may include
# only what begins with a prefix in that row. "a/b/." stands for the files of a/b alone, without its subfolders.
readonly BELOW_LOWER='base/ ir/ passes/ runtime/'
readonly RULES="
include/
base/               base/
ir/                 base/ ir/
passes/             base/ ir/ passes/
runtime/            base/ runtime/. runtime/cudnn/ runtime/emulator/emulator.h cuda
runtime/emulator/   base/ runtime/emulator/ runtime/driver.h cuda
lower/              $BELOW_LOWER lower/. lower/cache/ lower/verify/ cuda
lower/registry.c    $BELOW_LOWER lower/
lower/extensions.c  $BELOW_LOWER lower/
lower/cudnn/        $BELOW_LOWER lower/. lower/cudnn/ cuda
lower/reference/    $BELOW_LOWER lower/. lower/reference/
lower/ptx/          $BELOW_LOWER lower/. lower/ptx/ cuda
lower/ptx/tile/     $BELOW_LOWER lower/ptx/builder/ lower/ptx/tile/
lower/ptx/builder/  base/ lower/ptx/toolkit.h lower/ptx/builder/ llvm
frontend/           $BELOW_LOWER lower/. lower/cache/ lower/ptx/toolkit.h lower/ptx/custom/nvrtc.h lower/verify/ frontend/ cuda
"

# shellcheck disable=SC2016 # the dollars are awk's
find include base ir passes runtime lower frontend -name '*.[ch]' -o -name '*.def' | sort | RULES_TEXT=$RULES xargs awk '
    function begins(text, prefix) { return index(text, prefix) == 1 }

    function rule_of(file,    prefix, best) {
        for (prefix in allowed) if (begins(file, prefix) && length(prefix) > length(best)) best = prefix
        return best
    }

    function permits(rule, header,    prefixes, count, i, folder) {
        folder = header
        sub(/[^\/]*$/, ".", folder)
        count = split(allowed[rule], prefixes)
        for (i = 2; i <= count; i++) if (begins(header, prefixes[i]) || folder == prefixes[i]) return 1
        return 0
    }

    BEGIN {
        count = split(ENVIRON["RULES_TEXT"], rows, "\n")
        for (i = 1; i <= count; i++) if (split(rows[i], words)) allowed[words[1]] = rows[i]
    }

    /^[ \t]*#[ \t]*include[ \t]*["<]/ {
        split($0, parts, /["<>]/)
        header = parts[2]
        if (header ~ /^llvm/) header = "llvm"
        else if (header ~ /^(cuda|cudnn|nvrtc)[^\/]*$/) header = "cuda"
        else if ($0 ~ /include[ \t]*</ && header !~ /^(base|ir|passes|runtime|lower|frontend|tests)\//) next
        checked++
        rule = rule_of(FILENAME)
        if (header !~ /\.\./ && permits(rule, header)) next
        printf "%s:%d: a file under %s may not include %s\n", FILENAME, FNR, rule, parts[2]
        broken++
    }

    END { exit broken || !checked }
'
