"""The peer cudnn_graph: a workload as one fused graph of nvidia-cudnn-frontend, at its fastest engine."""

import contextlib
import hashlib
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import cudnn
import torch
from torch import Tensor

from bench.agreement import MismatchError, check
from bench.functions import EPSILON
from bench.problem import Problem
from bench.rows import Row, Sizes
from bench.timing import Rival, Stopwatch, in_turn
from bench.workloads.attention import SOFTCAP

Node = Any  # a tensor of the cuDNN graph

SEARCH_MILLISECONDS = 15
ROW_PADDING = 8
_REFUSALS = (cudnn.cudnnGraphNotSupportedError, RuntimeError, ValueError)


class Builder:
    """A cuDNN graph that computes in f32, and the memory behind its inputs and outputs."""

    def __init__(self, sizes: Sizes, **options: Any) -> None:
        self.sizes = sizes
        f32 = cudnn.data_type.FLOAT
        self.graph = cudnn.pygraph(intermediate_data_type=f32, compute_data_type=f32, **options)
        self.memory: dict[int, Tensor] = {}  # by UID
        self.outputs: list[Tensor] = []

    def _bind(self, node: Node, tensor: Tensor) -> Node:
        uid = len(self.memory) + 1
        self.memory[uid] = tensor
        return node.set_uid(uid)

    def read(self, tensor: Tensor, by_value: bool = False) -> Node:
        node = self.graph.tensor(list(tensor.shape), list(tensor.stride()), tensor.dtype, is_pass_by_value=by_value)
        return self._bind(node, tensor)

    def write(self, node: Node, tensor: Tensor, shaped: Callable[[Tensor], Tensor]) -> None:
        """`tensor` is an output as PyTorch shapes it."""
        view = shaped(tensor)
        node.set_output(True).set_data_type(tensor.dtype).set_dim(list(view.shape)).set_stride(list(view.stride()))
        self._bind(node, view)
        self.outputs.append(tensor)


def _batch(tensor: Tensor) -> Tensor:
    """cuDNN's products have rank 3."""
    return tensor[(None,) * (3 - tensor.dim())]


def _image(tensor: Tensor) -> Tensor:
    """cuDNN's norms have rank 4, channels last."""
    rows, columns = torch.atleast_2d(tensor).shape
    return tensor.as_strided((rows, columns, 1, 1), (columns, 1, columns, columns))


def _linear(builder: Builder, x: Node, w: Tensor) -> Node:
    return builder.graph.matmul(x, builder.read(_batch(w).mT))


def _gemm(builder: Builder, x: Tensor, w: Tensor) -> None:
    padded = x.new_empty(len(x), len(w) + -len(w) % ROW_PADDING)
    builder.write(_linear(builder, builder.read(_batch(x)), w), padded[:, : len(w)], _batch)


def _gemm_bias_gelu(builder: Builder, x: Tensor, w: Tensor, bias: Tensor) -> None:
    total = builder.graph.bias(_linear(builder, builder.read(_batch(x)), w), builder.read(_batch(bias)))
    builder.write(builder.graph.gelu_approx_tanh(total), x.new_empty(len(x), len(w)), _batch)


def _gemm_swiglu(builder: Builder, x: Tensor, w: Tensor) -> None:
    shared = builder.read(_batch(x))
    gate, up = (_linear(builder, shared, half) for half in w.chunk(2))
    builder.write(builder.graph.mul(builder.graph.swish(gate), up), x.new_empty(len(x), len(w) // 2), _batch)


def _gemm_fp8_amax(builder: Builder, x: Tensor, w: Tensor, scale: Tensor) -> None:
    y = _linear(builder, builder.read(_batch(x)), w)
    for _operand in (x, w):
        y = builder.graph.mul(y, builder.read(_batch(scale)))
    amax = builder.graph.reduction(y, cudnn.reduction_mode.AMAX)
    builder.write(y, x.new_empty(len(x), len(w), dtype=torch.bfloat16), _batch)
    builder.write(amax, torch.zeros_like(scale), _batch)


def _add_rmsnorm(builder: Builder, x: Tensor, residual: Tensor, gain: Tensor) -> None:
    total = builder.graph.add(builder.read(_image(x)), builder.read(_image(residual)))
    builder.write(total, torch.empty_like(x), _image)
    y, _ = builder.graph.rmsnorm(
        norm_forward_phase=cudnn.norm_forward_phase.INFERENCE,
        input=total,
        scale=builder.read(_image(gain)),
        epsilon=builder.read(torch.full((1, 1, 1, 1), EPSILON), by_value=True),
    )
    builder.write(y, torch.empty_like(x), _image)


def _layernorm_backward(builder: Builder, **inputs: Tensor) -> None:
    operands = (builder.read(_image(inputs[name])) for name in ("dy", "x", "gain", "mean", "inverse_deviation"))
    for node, like in zip(builder.graph.layernorm_backward(*operands), ("x", "gain", "gain"), strict=True):
        builder.write(node, torch.empty_like(inputs[like]), _image)


def _conv_bias_relu(builder: Builder, x: Tensor, w: Tensor, bias: Tensor) -> None:
    stride, padding = builder.sizes["S"], builder.sizes["R"] // 2
    total = builder.graph.conv_fprop(
        image=builder.read(x), weight=builder.read(w), padding=[padding] * 2, stride=[stride] * 2, dilation=[1, 1]
    )
    biased = builder.graph.bias(total, builder.read(_image(bias)))
    height = -(-builder.sizes["H"] // stride)
    y = x.new_empty(len(x), height, height, len(w)).permute(0, 3, 1, 2)
    builder.write(builder.graph.relu(biased), y, lambda same: same)


def _attention_softcap_window(builder: Builder, q: Tensor, k: Tensor, v: Tensor) -> None:
    cap = builder.read(torch.full((1, 1, 1, 1), SOFTCAP), by_value=True)
    window = builder.read(torch.full((1, 1, 1, 1), float(builder.sizes["W"])), by_value=True)
    hidden = builder.read(torch.full((1, 1, 1, 1), -torch.inf), by_value=True)

    def capped_within_window(graph: Any, scores: Node) -> Node:
        """The frontend takes no band beside a score modifier, so this writes the masks as it would."""
        boolean = cudnn.data_type.BOOLEAN

        def index(axis: int) -> Node:
            return graph.gen_index(scores, axis).set_data_type(cudnn.data_type.INT32)

        scores = graph.mul(graph.tanh(graph.div(scores, cap)), cap)
        is_past = graph.cmp_ge(index(2), index(3), compute_data_type=boolean).set_data_type(boolean)
        scores = graph.binary_select(scores, hidden, is_past)
        is_near = graph.cmp_gt(graph.add(index(3), window), index(2), compute_data_type=boolean).set_data_type(boolean)
        return graph.binary_select(scores, hidden, is_near)

    o, _ = builder.graph.sdpa(
        q=builder.read(q),
        k=builder.read(k),
        v=builder.read(v),
        attn_scale=q.shape[-1] ** -0.5,
        generate_stats=False,
        score_mod=capped_within_window,
    )
    builder.write(o, torch.empty_like(q), lambda same: same)


_GRAPHS: Mapping[str, Callable[..., None]] = {
    "gemm": _gemm,
    "gemm_bias_gelu": _gemm_bias_gelu,
    "gemm_swiglu": _gemm_swiglu,
    "gemm_fp8_amax": _gemm_fp8_amax,
    "add_rmsnorm": _add_rmsnorm,
    "layernorm_backward": _layernorm_backward,
    "conv_bias_relu": _conv_bias_relu,
    "attention_softcap_window": _attention_softcap_window,
}


def describe(row: Row, problem: Problem, **options: Any) -> Builder:
    """The graph, with the engines that cuDNN's heuristics offer for it. `options` are those of cudnn.pygraph."""
    builder = Builder(row.sizes, **options)
    _GRAPHS[row.workload](builder, **problem.inputs)
    builder.graph.validate()
    builder.graph.build_operation_graph()
    builder.graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    builder.graph.check_support()
    return builder


@cache
def _handle() -> int:
    return int(cudnn.create_handle())


def _engine(builder: Builder, index: int) -> Rival:
    graph = builder.graph
    graph.build_plan_at_index(index)
    workspace = builder.outputs[0].new_empty(graph.get_workspace_size_plan_at_index(index) + 1, dtype=torch.uint8)

    def run() -> None:
        cudnn.set_stream(handle=_handle(), stream=torch.cuda.current_stream().cuda_stream)
        graph.execute_plan_at_index(builder.memory, workspace, index, handle=_handle())

    run()
    return Rival(run, builder.outputs)


def _fastest_engine(builder: Builder, problem: Problem, cache_folder: Path) -> int:
    """Among those that build and give the right result."""
    times: dict[int, float] = {}
    for index in range(builder.graph.get_execution_plan_count()):
        with contextlib.suppress(MismatchError, *_REFUSALS):
            rival = _engine(builder, index)
            with in_turn(cache_folder):
                check(problem, rival.outputs)
                times[index] = Stopwatch(rival, rival.outputs[0].device).microseconds(SEARCH_MILLISECONDS)
    if not times:
        raise RuntimeError("no engine builds and gives the right result")
    return min(times, key=times.__getitem__)


def make_rival(row: Row, problem: Problem, cache_folder: Path) -> Rival:
    """Most engines compile at run time, so the search is slow and its answer is kept."""
    builder = describe(row, problem, handle=_handle())
    types = [tensor.dtype for tensor in problem.inputs.values()]
    key = repr((row.workload, row.sizes, types, torch.cuda.get_device_name(), cudnn.backend_version()))
    record = cache_folder / f"cudnn-engine-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    if not record.exists():
        record.write_text(str(_fastest_engine(builder, problem, cache_folder)))
    return _engine(builder, int(record.read_text()))
