"""Attention as an op of PyTorch, with its gradients. It runs a plan of its own, or joins the graph that is compiled."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.attention.bias import CausalBias

from fusewright.errors import InvalidError
from fusewright.graph import Graph
from fusewright.tensor import Tensor
from fusewright.torch.symbols import product
from fusewright.tracing import Named, Traced

_BATCH, _ROWS, _KEYS = Named("B", 1 << 16), Named("Sq", 1 << 20), Named("Skv", 1 << 20)
_SETTINGS = "Tensor? mask, Tensor? seed, float dropout, bool is_causal, float scale"


def _settings(
    mask: Tensor | None, seed: Tensor | None, dropout: float, is_causal: bool, scale: float
) -> dict[str, Any]:
    settings: dict[str, Any] = {"scale": scale, "causal": "top_left" if is_causal else "none"}
    if mask is not None:
        settings["visible" if mask.dtype == "bool" else "bias"] = mask
    return settings | ({"dropout": dropout, "seed": seed, "offset": 0} if dropout else {})


def add_forward(
    g: Graph, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, seed: Tensor | None, *numbers: Any
) -> Sequence[Tensor]:
    results: Sequence[Tensor] = g.attention(q, k, v, **_settings(mask, seed, *numbers), results=2)
    return results


def add_backward(
    g: Graph,
    do: Tensor,
    o: Tensor,
    lse: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    seed: Tensor | None,
    *numbers: Any,
) -> Sequence[Tensor]:
    *numbers_of_forward, with_bias = numbers
    return g.attention_backward(
        q, k, v, do, o, lse, **_settings(mask, seed, *numbers_of_forward), results=3 + with_bias
    )


_OF_ROWS, _OF_KEYS = {0: _BATCH, 2: _ROWS}, {0: _BATCH, 2: _KEYS}
_NAMED = {"q": _OF_ROWS, "k": _OF_KEYS, "v": _OF_KEYS, "mask": {0: _BATCH, 2: _ROWS, 3: _KEYS}}


def _forward_in_order(
    g: Graph, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, seed: Tensor | None, *settings: Any
) -> Sequence[Tensor]:
    *numbers, order = settings
    o, lse = add_forward(g, q, k, v, mask, seed, *numbers)
    strides = [product(o.shape[inner] for inner in order[order.index(axis) + 1 :]) for axis in range(4)]
    return [g.output(o, "o", strides=strides), g.output(lse, "lse")]


_run_forward = Traced(_forward_in_order, _NAMED, {})
_backward_by_determinism = {
    is_asked: Traced(add_backward, _NAMED | dict.fromkeys(("do", "o", "lse"), _OF_ROWS), {"deterministic": is_asked})
    for is_asked in (False, True)
}


def _run_backward(*arguments: Any) -> list[Tensor]:
    return list(_backward_by_determinism[torch.are_deterministic_algorithms_enabled()](*arguments))


def _trace_forward(q: Any, k: Any, v: Any, *settings: Any) -> Any:
    lse_type = torch.promote_types(q.dtype, torch.float32)
    o = torch.empty_permuted((*q.shape[:3], v.shape[3]), settings[-1], dtype=q.dtype, device=q.device)
    return o, q.new_empty((*q.shape[:3], 1), dtype=lse_type)


def _trace_backward(do: Any, o: Any, lse: Any, q: Any, k: Any, v: Any, mask: Any, *settings: object) -> Any:
    return [x.new_empty(x.shape) for x in ((q, k, v, mask) if settings[-1] else (q, k, v))]


_forward = torch.library.custom_op(
    "fusewright::attention",
    _run_forward.__call__,
    mutates_args=(),
    schema=f"(Tensor q, Tensor k, Tensor v, {_SETTINGS}, int[] order) -> (Tensor, Tensor)",
)
_backward = torch.library.custom_op(
    "fusewright::attention_backward",
    _run_backward,
    mutates_args=(),
    schema=f"(Tensor do, Tensor o, Tensor lse, Tensor q, Tensor k, Tensor v, {_SETTINGS}, bool with_bias) -> Tensor[]",
)
_forward.register_fake(_trace_forward)
_backward.register_fake(_trace_backward)


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*output, *inputs[:5])
    ctx.numbers = inputs[5:-1]
    ctx.mark_non_differentiable(output[1])


def _differentiate(ctx: Any, do: Any, _: Any) -> Any:
    gradients = _backward(do, *ctx.saved_tensors, *ctx.numbers, ctx.needs_input_grad[3])
    return *gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients))


_forward.register_autograd(_differentiate, setup_context=_save)


def _autocast(x: Any) -> Any:
    kind = x.device.type
    is_cast = torch.is_autocast_enabled(kind) and x.is_floating_point() and x.dtype != torch.float64
    return x.to(torch.get_autocast_dtype(kind)) if is_cast else x


def _in_four_axes(x: Any, batch: Sequence[int], heads: int | None = None) -> Any:
    """`heads` is what a lone head is repeated to."""
    x = x.reshape((1,) * (len(batch) + 3 - x.dim()) + x.shape)
    return x.expand(*batch, heads or -1, -1, -1).reshape(math.prod(batch), heads or x.shape[-3], *x.shape[-2:])


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """A stand-in for the function of this name in torch.nn.functional, at any head size."""
    q, k, v = map(_autocast, (query, key, value))
    rank = max(q.dim(), k.dim(), v.dim())
    if min(q.dim(), k.dim(), v.dim()) < 2 or not q.dtype == k.dtype == v.dtype:
        raise InvalidError("the query, the key and the value must have one type and at least two axes")
    if not 0 <= dropout_p <= 1:
        raise InvalidError(f"dropout_p is {dropout_p}, and must be from 0 to 1")
    batch = torch.broadcast_shapes(*(x.shape[:-3] for x in (q, k, v)))
    head_axes = [x.shape[-3:-2] for x in ((q,) if enable_gqa else (q, k, v))]
    heads = math.prod(torch.broadcast_shapes(*head_axes))
    mask = None
    if isinstance(attn_mask, CausalBias):
        attn_mask = attn_mask._materialize(q.device)
    if attn_mask is not None:
        if attn_mask.dtype != torch.bool and not attn_mask.is_floating_point():
            raise InvalidError(f"attn_mask is {attn_mask.dtype}, and must be bool or of floats")
        is_shared = all(dim == 1 for dim in attn_mask.shape[:-3])
        mask = _in_four_axes(_autocast(attn_mask), (1,) * len(batch) if is_shared else batch)
    seed = torch.randint((1 << 63) - 1, (), device=q.device) if dropout_p else None
    scale = 1 / math.sqrt(max(int(q.shape[-1]), 1)) if scale is None else scale
    operands = _in_four_axes(q, batch, heads), _in_four_axes(k, batch), _in_four_axes(v, batch)
    # The result lies in memory as the query does. PyTorch's kernels do that, and models take views that rely on it.
    order = [*(axis for axis in operands[0].dim_order() if axis != 3), 3]
    numbers = float(dropout_p), bool(is_causal), float(scale)
    o, _ = torch.ops.fusewright.attention(*operands, mask, seed, *numbers, order)
    return o.reshape((*batch, *o.shape[1:])[-rank:])
