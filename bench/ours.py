"""Fusewright's plans as rivals, on the peers' own tensors."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from bench.library import WORKSPACE_ALIGNMENT, Plan, Program, TensorInfo
from bench.rows import Sizes
from bench.timing import Rival
from bench.workloads import FP8, Problem

FOUR_BIT_TYPES = ("f4e2m1", "i4")
TYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f8e4m3": FP8,
    "i64": torch.int64,
    "i32": torch.int32,
    "i8": torch.int8,
    **dict.fromkeys(("f8e8m0", *FOUR_BIT_TYPES), torch.uint8),  # PyTorch holds only their bytes
}


def _in_pairs(info: TensorInfo) -> TensorInfo:
    dims = tuple(dim // 2 if stride == 1 else dim for dim, stride in zip(info.dims, info.strides, strict=True))
    return replace(info, dims=dims, strides=tuple(max(stride // 2, 1) for stride in info.strides))


def _memory_layout(dims: Iterable[int], strides: Iterable[int]) -> Sequence[tuple[int, int]]:
    """Equal for transposes of one another, as a graph's w[K,N] is of PyTorch's w[N,K]."""
    return sorted((stride, dim) for dim, stride in zip(dims, strides, strict=True) if dim != 1)


def _input(info: TensorInfo, problem: Problem) -> Tensor:
    tensor = problem.inputs[info.name]
    stored = _in_pairs(info) if info.type in FOUR_BIT_TYPES else info
    same_layout = _memory_layout(tensor.shape, tensor.stride()) == _memory_layout(stored.dims, stored.strides)
    if tensor.dtype != TYPES[info.type] or not same_layout:
        raise ValueError(f"the graph takes {info}, not {tensor.dtype} {tuple(tensor.shape)} by {tensor.stride()}")
    return tensor


def _output(info: TensorInfo, device: torch.device) -> Tensor:
    return torch.empty_strided(info.dims, info.strides, dtype=TYPES[info.type], device=device)


def make_rival(plan: Plan, named: Sizes, problem: Problem, device: torch.device) -> Rival:
    program = Program(plan, named)
    infos = plan.tensors(named)
    tensors = {info.name: _output(info, device) if info.is_output else _input(info, problem) for info in infos}
    # Filled with ones, since a plan may not count on what it finds there.
    workspace = torch.full((program.workspace_size + WORKSPACE_ALIGNMENT,), 0xFF, dtype=torch.uint8, device=device)

    def run() -> None:
        aligned = workspace.data_ptr() + -workspace.data_ptr() % WORKSPACE_ALIGNMENT
        stream = torch.cuda.current_stream().cuda_stream if device.type == "cuda" else None
        program.execute({name: tensor.data_ptr() for name, tensor in tensors.items()}, aligned, stream)

    return Rival(run, [tensors[info.name] for info in infos if info.is_output])
