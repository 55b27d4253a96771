"""Fusewright's plans as rivals, on the peers' own tensors."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from bench.library import WORKSPACE_ALIGNMENT, Graph, Library, Plan, Program, TensorInfo
from bench.timing import Rival
from bench.workloads import FP8, Problem

GRAPHS = Path(__file__).parent / "graphs"
TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "f8e4m3": FP8, "i64": torch.int64}


def read_graph(library: Library, workload: str, type_name: str) -> Graph:
    """The files are written for bf16."""
    path = GRAPHS / f"{workload}.fwg"
    return Graph(library, path.read_text().replace("bf16", type_name), path)


def _memory_layout(dims: Iterable[int], strides: Iterable[int]) -> Sequence[tuple[int, int]]:
    """Equal for transposes of one another, as a graph's w[K,N] is of PyTorch's w[N,K]."""
    return sorted((stride, dim) for dim, stride in zip(dims, strides, strict=True) if dim != 1)


def _input(info: TensorInfo, problem: Problem) -> Tensor:
    tensor = problem.inputs[info.name]
    same_layout = _memory_layout(tensor.shape, tensor.stride()) == _memory_layout(info.dims, info.strides)
    if tensor.dtype != TYPES[info.type] or not same_layout:
        raise ValueError(f"the graph takes {info}, not {tensor.dtype} {tuple(tensor.shape)} by {tensor.stride()}")
    return tensor


def _output(info: TensorInfo, device: torch.device) -> Tensor:
    return torch.empty_strided(info.dims, info.strides, dtype=TYPES[info.type], device=device)


def make_rival(plan: Plan, problem: Problem, device: torch.device) -> Rival:
    program = Program(plan)
    infos = plan.tensors()
    tensors = {info.name: _output(info, device) if info.is_output else _input(info, problem) for info in infos}
    # Filled with ones, since a plan may not count on what it finds there.
    workspace = torch.full((program.workspace_size + WORKSPACE_ALIGNMENT,), 0xFF, dtype=torch.uint8, device=device)

    def run() -> None:
        aligned = workspace.data_ptr() + -workspace.data_ptr() % WORKSPACE_ALIGNMENT
        stream = torch.cuda.current_stream().cuda_stream if device.type == "cuda" else None
        program.execute({name: tensor.data_ptr() for name, tensor in tensors.items()}, aligned, stream)

    return Rival(run, [tensors[info.name] for info in infos if info.is_output])
