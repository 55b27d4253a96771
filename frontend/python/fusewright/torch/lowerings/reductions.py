"""Reductions, scans and choices."""

from collections.abc import Sequence
from typing import Any, Literal

from fusewright.tensor import Dim, Tensor
from fusewright.torch.lowerings.registry import LOWERINGS, Site, aten, lowers
from fusewright.torch.symbols import product

Axes = Sequence[int] | int | None


def _axes(x: Tensor, dim: Axes) -> list[int]:
    """An empty list means all, as None does."""
    listed = [dim] if isinstance(dim, int) else dim
    return sorted(axis % x.ndim for axis in listed) if listed and x.ndim else list(range(x.ndim))


def _reduce(site: Site, op: str, x: Tensor, dim: Axes) -> Any:
    x = site.at_least_1d(x)
    return getattr(site.g, op)(x, axes=_axes(x, dim))


_DIRECT = {
    **dict.fromkeys((aten.sum.default, aten.sum.dim_IntList), "reduce_sum"),
    **dict.fromkeys((aten.mean.default, aten.mean.dim), "reduce_mean"),
    **dict.fromkeys((aten.prod.default, aten.prod.dim_int), "reduce_prod"),
    **dict.fromkeys((aten.amax.default, aten.max.default), "reduce_max"),
    **dict.fromkeys((aten.amin.default, aten.min.default), "reduce_min"),
}


def _direct(site: Site, x: Tensor, dim: Axes = None, keepdim: bool = False, dtype: object = None) -> Any:
    return _reduce(site, _DIRECT[site.node.target], x.astype(site.dtype), dim)


LOWERINGS.update(dict.fromkeys(_DIRECT, _direct))


@lowers(aten.any.default, aten.any.dim, aten.any.dims)
def any_(site: Site, x: Tensor, dim: Axes = None, keepdim: bool = False) -> Any:
    return x.astype("bool") if dim == [] else _reduce(site, "reduce_max", x.astype("bool"), dim)


@lowers(aten.argmax.default, aten.argmin.default)
def position(site: Site, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return _reduce(site, "argmax" if site.node.target is aten.argmax.default else "argmin", x, dim)


@lowers(aten.max.dim, aten.min.dim)
def extreme(site: Site, x: Tensor, dim: int, keepdim: bool = False) -> list[Any]:
    which = "max" if site.node.target is aten.max.dim else "min"
    return [_reduce(site, f"reduce_{which}", x, dim), _reduce(site, f"arg{which}", x, dim)]


@lowers(aten.var.correction)
def var(site: Site, x: Tensor, dim: Axes = None, correction: float | None = None, keepdim: bool = False) -> Any:
    g, biased = site.g, _reduce(site, "reduce_variance", x.astype(site.wide_dtype), dim)
    if correction == 0:
        return biased
    count = g.cast(product(x.shape[axis] for axis in _axes(x, dim)), dtype=site.wide_dtype)
    return biased * (count / g.max(count - (1 if correction is None else correction), 0))


@lowers(aten.var_mean.correction)
def var_mean(site: Site, x: Tensor, dim: Axes = None, correction: float | None = None, keepdim: bool = False) -> Any:
    return [var(site, x, dim, correction), _reduce(site, "reduce_mean", x, dim)]


@lowers(aten.cumsum.default, aten.cumprod.default)
def scan(site: Site, x: Tensor, dim: int, dtype: object = None) -> Tensor:
    mode: Literal["sum", "prod"] = "sum" if site.node.target is aten.cumsum.default else "prod"
    return site.g.scan(site.at_least_1d(x.astype(site.dtype)), axis=dim, mode=mode)


@lowers(aten.topk.default)
def topk(site: Site, x: Tensor, k: Dim, dim: int = -1, largest: bool = True, sorted: bool = True) -> Sequence[Tensor]:
    return site.g.top_k(site.at_least_1d(x), k=k, axis=dim, largest=largest, results=2)


@lowers(aten.sort.default, aten.sort.stable)
def sort(site: Site, x: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Sequence[Tensor]:
    return topk(site, x, site.at_least_1d(x).shape[dim], dim, descending)


@lowers(aten._softmax.default, aten._log_softmax.default)
def softmax(site: Site, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    op = site.g.softmax if site.node.target is aten._softmax.default else site.g.log_softmax
    return op(site.at_least_1d(x), axis=dim, dtype=site.dtype)


@lowers(aten._softmax_backward_data.default, aten._log_softmax_backward_data.default)
def softmax_backward(site: Site, dy: Tensor, y: Tensor, dim: int, input_dtype: object) -> Tensor:
    is_plain = site.node.target is aten._softmax_backward_data.default
    op = site.g.softmax_backward if is_plain else site.g.log_softmax_backward
    return op(site.at_least_1d(dy), site.at_least_1d(y), axis=dim, dtype=site.dtype)
