"""The backend that `torch.compile(model, backend="fusewright")` finds."""

import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from fusewright.errors import InvalidError, UnsupportedError
from fusewright.options import Options, check_names
from fusewright.torch.attention import scaled_dot_product_attention
from fusewright.torch.compiled import WRITE_BACK, Compiled, base_of
from fusewright.torch.decompositions import decompositions


class FallbackWarning(UserWarning):
    """A captured graph was left to PyTorch, as the option `fallback` allows."""


def _attention_laid_out(order: Sequence[int], *args: Any, **kwargs: Any) -> Any:
    """The views that follow were traced for the strides that PyTorch's own kernel gives."""
    o = scaled_dot_product_attention(*args, **kwargs)
    return o.permute(order).contiguous().permute([order.index(axis) for axis in range(len(order))])


def _multi_head_attention_with_ours() -> Callable[..., Any]:
    """PyTorch's function, with our attention among its global names."""
    original = functional.multi_head_attention_forward
    names = original.__globals__ | {"scaled_dot_product_attention": scaled_dot_product_attention}
    rebound = names[original.__name__] = types.FunctionType(original.__code__, names, argdefs=original.__defaults__)
    return rebound


def _has_transforms(module: GraphModule) -> bool:
    """Those of torch.func, which our op has no rules for."""
    return any("increment_nesting" in str(node.target) for node in module.graph.nodes)


def _take_over_attention(module: GraphModule) -> None:
    """Before autograd's tracing, which would choose one of PyTorch's kernels for it."""
    for inner in module.modules():
        if not isinstance(inner, GraphModule) or _has_transforms(inner):
            continue
        for node in inner.graph.nodes:
            if node.target is functional.scaled_dot_product_attention:
                node.target, node.args = _attention_laid_out, (node.meta["example_value"].dim_order(), *node.args)
            elif node.target is functional.multi_head_attention_forward:
                node.target = _multi_head_attention_with_ours()
        inner.recompile()


def _partition(joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any) -> Any:
    """PyTorch may save an input for the backward graph although the forward one changes it. That gets a copy."""
    forward, backward = min_cut_rematerialization_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **options)
    graph = forward.graph
    changed = {node.args[0] for node in graph.find_nodes(op="call_function", target=WRITE_BACK)}
    last_input = graph.find_nodes(op="placeholder")[-1:]
    results = list(graph.output_node().args[0])
    for position, saved in enumerate(results[num_fwd_outputs:], num_fwd_outputs):
        if base_of(saved) in changed and saved.target is not WRITE_BACK:
            with graph.inserting_after(last_input[0] if saved.op == "placeholder" else saved):
                copy = results[position] = graph.call_function(torch.ops.aten.clone.default, (saved,))
            copy.meta["val"] = saved.meta["val"].clone()
    graph.output_node().args = (tuple(results),)
    forward.recompile()
    return forward, backward


def _compile(name: str, options: Options, may_fall_back: bool, module: GraphModule, inputs: Sequence[Any]) -> Any:
    try:
        return Compiled(name, module, options)
    except UnsupportedError as error:
        if not may_fall_back:
            raise UnsupportedError(f'{error}. With options={{"fallback": True}}, PyTorch runs such graphs.') from None
        warnings.warn(f"PyTorch runs this {name} graph itself: {error}", FallbackWarning, stacklevel=1)
        return make_boxed_func(module.forward)


def backend(
    module: GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Any:
    """Lowers each captured graph whole. `options` are those of `Graph.compile`, and `fallback`."""
    if mode not in (None, "default"):
        raise InvalidError(f"the mode {mode} is Inductor's; this backend takes `options`")
    given = {"deterministic": torch.are_deterministic_algorithms_enabled(), **(options or {})}
    check_names(given, "fallback")
    may_fall_back = bool(given.pop("fallback", False))
    compilers = {
        f"{stage}_compiler": partial(_compile, name, cast(Options, given), may_fall_back)
        for stage, name in (("inference", "inference"), ("fw", "forward"), ("bw", "backward"))
    }
    compile_graph = aot_autograd(
        **compilers,
        decompositions=decompositions(),
        partition_fn=_partition,
        keep_inference_input_mutations=True,
    )
    _take_over_attention(module)
    # Attention that lies deeper is written out. A backward graph is compiled now, so that its errors come early.
    with sdpa_kernel(SDPBackend.MATH), torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
        return compile_graph(module, inputs)
