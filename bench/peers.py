"""The rivals that are not ours."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from bench.problem import Problem
from bench.rows import Row
from bench.timing import Rival, in_turn

_AUTOTUNE = "max-autotune-no-cudagraphs"
_COMPILE_MODES = {
    **dict.fromkeys(("compile", "compile_other"), "default"),
    **dict.fromkeys(("compile_tuned", "compile_shifted", "flex", "unfused_compile"), _AUTOTUNE),
}


def choose(row: Row, problem: Problem, wanted: Sequence[str]) -> list[str]:
    """Those of the row's peers that are wanted, by name or as "all" or "fastest"."""
    if row.fastest_peer is None:
        return []
    plain = ["eager", "compile", "compile_tuned"] if problem.is_peer else []
    peers = [*plain, *problem.forms, *(["cudnn_graph"] if row.has_cudnn_graph else [])]
    names = {row.fastest_peer if name == "fastest" else name for name in wanted}
    return [peer for peer in peers if peer in names or "all" in names]


def tune_in_turn(cache: Path) -> None:
    """Makes Inductor take turns with the other processes that fill this cache, whenever it times a candidate."""
    from torch._inductor.runtime.benchmarking import benchmarker  # noqa: PLC0415 - it takes seconds to load

    vars(benchmarker)["benchmark_gpu"] = in_turn(cache)(benchmarker.benchmark_gpu)


def forget(peers: Sequence[str]) -> None:
    """Drops what was compiled for a row, so that the next one's function is not taken for a recompilation."""
    if _COMPILE_MODES.keys() & peers:
        torch.compiler.reset()


def make_rival(peer: str, row: Row, problem: Problem, cache: Path) -> Rival:
    """Compiles and tunes what the peer needs."""
    if peer == "cudnn_graph":
        from bench import cudnn_graphs  # noqa: PLC0415 - its package is optional

        return cudnn_graphs.make_rival(row, problem, cache)
    function = problem.forms.get(peer, problem.function)
    if peer in _COMPILE_MODES:
        function = torch.compile(function, mode=_COMPILE_MODES[peer], dynamic=False)
    if problem.around_forms:
        function = partial(problem.around_forms, function)
    run = partial(function, *problem.inputs.values())
    run()
    return Rival(run)
