"""The timing method, the same for every rival."""

import faulthandler
import fcntl
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

WARM_UP_CALLS = 3
WARM_UP_SHARE = 0.2  # of a round
HANG_SECONDS = 20


@dataclass(frozen=True)
class Rival:
    run: Callable[[], object]  # queues the work on PyTorch's current stream
    outputs: Sequence[Tensor] = ()  # where `run` writes, if that is to be checked


@contextmanager
def finishing(device: torch.device, seconds: int = HANG_SECONDS) -> Iterator[None]:
    """Waits for the work queued inside. Nothing can stop a kernel that hangs, so that ends the process."""
    if device.type != "cuda":
        yield
        return
    faulthandler.dump_traceback_later(seconds, exit=True)
    try:
        yield
        torch.cuda.synchronize()
    finally:
        faulthandler.cancel_dump_traceback_later()


@contextmanager
def in_turn(folder: Path) -> Iterator[None]:
    """Waits until no other process that shares the folder is timing, since their kernels would count as ours."""
    with (folder / "timing.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@cache
def _triton_timer() -> Callable[..., float]:
    from triton.testing import do_bench  # noqa: PLC0415 - only PyTorch's builds for CUDA bring Triton

    timer: Callable[..., float] = do_bench
    timer(lambda: None, 1, 1)  # its first call compiles a helper, which must not be taken for a hang
    return timer


class Stopwatch:
    """Holds a rival as a CUDA graph, so that none pays for its launches."""

    def __init__(self, rival: Rival, device: torch.device) -> None:
        self.rival = rival  # owns the memory and the kernels that the graph refers to
        self.device = device
        self.replay = rival.run
        if device.type == "cuda":
            with finishing(device):
                for _ in range(WARM_UP_CALLS):
                    rival.run()
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                rival.run()
            self.replay = graph.replay

    def microseconds(self, milliseconds: int) -> float:
        """The median over replays for about that long, each between device events and after a flush of the L2 cache."""
        if self.device.type != "cuda":
            start = time.perf_counter()
            self.replay()
            return 1e6 * (time.perf_counter() - start)
        do_bench = _triton_timer()
        with finishing(self.device):
            return 1e3 * do_bench(self.replay, WARM_UP_SHARE * milliseconds, milliseconds, return_mode="median")
