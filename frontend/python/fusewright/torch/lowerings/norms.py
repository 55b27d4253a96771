"""Layer, RMS, group and batch norm."""

from collections.abc import Sequence

from fusewright.tensor import Dim, Operand, Tensor
from fusewright.torch.lowerings.registry import Site, aten, lowers

Results = Sequence[Tensor | None]


def _last_axes(normalized_shape: Sequence[Dim]) -> range:
    return range(-len(normalized_shape), 0)


def _or_ones(site: Site, weight: Tensor | None, shape: Sequence[Dim]) -> Tensor:
    """The gradient for a bias has the scale's dims, so it needs one."""
    return site.filled(1, shape, site.wide_dtype) if weight is None else weight


@lowers(aten.native_layer_norm.default)
def layer_norm(
    site: Site, x: Tensor, normalized_shape: Sequence[Dim], weight: Tensor | None, bias: Tensor | None, eps: Operand
) -> Results:
    return site.g.layer_norm(x, weight, bias, eps, axes=_last_axes(normalized_shape), results=3)


@lowers(aten.native_layer_norm_backward.default)
def layer_norm_backward(
    site: Site,
    dy: Tensor,
    x: Tensor,
    normalized_shape: Sequence[Dim],
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    *_: object,
) -> Results:
    scale = _or_ones(site, weight, normalized_shape)
    return site.g.layer_norm_backward(dy, x, mean, rstd, scale, axes=_last_axes(normalized_shape), results=3)


@lowers(aten._fused_rms_norm.default)
def rms_norm(
    site: Site, x: Tensor, normalized_shape: Sequence[Dim], weight: Tensor | None, eps: float | None
) -> Results:
    return site.g.rms_norm(x, weight, epsilon=eps, axes=_last_axes(normalized_shape), results=2)


@lowers(aten._fused_rms_norm_backward.default)
def rms_norm_backward(
    site: Site, dy: Tensor, x: Tensor, normalized_shape: Sequence[Dim], rstd: Tensor, weight: Tensor | None, *_: object
) -> Results:
    scale = _or_ones(site, weight, normalized_shape)
    return site.g.rms_norm_backward(dy, x, rstd, scale, axes=_last_axes(normalized_shape), results=2)


@lowers(aten.native_group_norm.default)
def group_norm(
    site: Site, x: Tensor, weight: Tensor | None, bias: Tensor | None, n: Dim, c: Dim, hw: Dim, groups: int, eps: float
) -> Results:
    return site.g.group_norm(x, weight, bias, eps, groups=groups, results=3)


@lowers(aten.native_group_norm_backward.default)
def group_norm_backward(
    site: Site, dy: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, weight: Tensor | None, *sizes_and_mask: Dim
) -> Results:
    _, channels, _, groups, _ = sizes_and_mask
    scale = _or_ones(site, weight, [channels])
    return site.g.group_norm_backward(dy, x, mean, rstd, scale, groups=groups, results=3)


@lowers(aten._native_batch_norm_legit_no_training.default)
def batch_norm_inference(
    site: Site,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    var: Tensor,
    momentum: float,
    eps: float,
) -> Results:
    """On the CPU the saved statistics are empty."""
    g = site.g
    saved = [mean, g.rsqrt(var.astype(site.wide_dtype) + eps)]
    if site.translation.shape_of(site.node.meta["val"][1]) == (0,):
        saved = [site.filled(0, [0])] * 2
    return [g.batch_norm_inference(x, mean, var, weight, bias, eps), *saved]


@lowers(aten._native_batch_norm_legit_functional.default)
def batch_norm(
    site: Site,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    var: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> Results:
    if not training:
        return [*batch_norm_inference(site, x, weight, bias, mean, var, momentum, eps), mean, var]
    return site.g.batch_norm(x, weight, bias, eps, mean, var, momentum, results=5)


@lowers(aten._native_batch_norm_legit.no_stats)
def batch_norm_without_running_statistics(
    site: Site, x: Tensor, weight: Tensor | None, bias: Tensor | None, training: bool, momentum: float, eps: float
) -> Results:
    return site.g.batch_norm(x, weight, bias, eps, results=3)


@lowers(aten.native_batch_norm_backward.default)
def batch_norm_backward(
    site: Site,
    dy: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    mean: Tensor,
    rstd: Tensor,
    training: bool,
    eps: float,
    output_mask: Sequence[bool],
) -> Results:
    if not training:
        mean, rstd = running_mean, site.g.rsqrt(running_var.astype(site.wide_dtype) + eps)
    scale = _or_ones(site, weight, [x.shape[1]])
    return site.g.batch_norm_backward(dy, x, mean, rstd, scale, training=training, results=3)
