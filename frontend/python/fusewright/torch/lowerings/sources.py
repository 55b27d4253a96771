"""Tensors that are made of nothing: constants, ranges and random numbers."""

import torch

from fusewright.errors import UnsupportedError
from fusewright.tensor import Dim, Operand, Tensor
from fusewright.torch.lowerings.registry import Site, aten, lowers


@lowers(aten.full.default, aten.full_like.default, aten.fill.Scalar, aten.fill.Tensor)
def full(site: Site, like: object, value: Operand, **_: object) -> Tensor:
    return site.filled(value)


@lowers(aten.scalar_tensor.default)
def scalar_tensor(site: Site, value: Operand, **_: object) -> Tensor:
    return site.filled(value)


@lowers(aten.empty.memory_format, aten.empty_strided.default, aten.empty_permuted.default)
@lowers(aten.new_empty_strided.default, aten._efficientzerotensor.default)
def empty(site: Site, *_: object, **__: object) -> Tensor:
    return site.filled(0)


@lowers(aten.arange.start_step)
def arange(site: Site, start: Operand, end: Operand, step: Operand = 1, **_: object) -> Tensor:
    is_real = site.traced.is_floating_point() or isinstance(start, float) or isinstance(step, float)
    return site.g.iota(shape=site.shape, dtype="i64").astype("f64" if is_real else "i64") * step + start


@lowers(torch.ops.prims.iota.default)
def iota(site: Site, length: Dim, start: Dim, step: Dim, **_: object) -> Tensor:
    return arange(site, start, length, step)


def _draw(site: Site, generator: object = None) -> tuple[Tensor, int]:
    if generator is not None:
        raise UnsupportedError("it has a generator of its own")
    return site.translation.draw()


@lowers(aten.rand.default, aten.rand_like.default)
def rand(site: Site, like: object, **_: object) -> Tensor:
    return site.g.random_uniform(*_draw(site), shape=site.shape, dtype=site.dtype)


@lowers(aten.uniform.default)
def uniform(site: Site, like: Tensor, low: float = 0, high: float = 1, generator: object = None) -> Tensor:
    return site.g.random_uniform(*_draw(site, generator), shape=site.shape, dtype=site.dtype) * (high - low) + low


@lowers(aten.randn.default, aten.randn_like.default)
def randn(site: Site, like: object, **_: object) -> Tensor:
    return site.g.random_normal(*_draw(site), shape=site.shape, dtype=site.dtype)


@lowers(aten.normal_functional.default)
def normal(site: Site, like: Tensor, mean: float = 0, std: float = 1, generator: object = None) -> Tensor:
    return site.g.random_normal(*_draw(site, generator), shape=site.shape, dtype=site.wide_dtype) * std + mean


@lowers(aten.randint.default, aten.randint.low)
def randint(site: Site, *bounds_and_size: Dim, **_: object) -> Tensor:
    """From 63 bits, so that the remainder's bias is negligible."""
    low, high = (0, *bounds_and_size[:-1])[-2:]
    upper, lower = (site.g.random_bits(*_draw(site), shape=site.shape).astype("i64") for _ in range(2))
    return (site.g.shift_left(upper & 0x7FFFFFFF, 32) | (lower & 0xFFFFFFFF)) % (high - low) + low


@lowers(aten.bernoulli.default, aten.bernoulli.p, aten.bernoulli.Tensor)
def bernoulli(site: Site, x: Tensor, p: Operand | None = None, generator: object = None) -> Tensor:
    return site.g.random_bernoulli(*_draw(site, generator), x if p is None else p, shape=site.shape)


@lowers(aten.native_dropout.default)
def dropout(site: Site, x: Tensor, p: float, train: bool | None) -> list[Tensor]:
    if train is False or p == 0:
        return [x, site.filled(True, dtype="bool")]
    kept = site.g.random_bernoulli(*_draw(site), 1 - p, shape=site.shape)
    return [x * kept * (1 / (1 - p) if p < 1 else 0), kept]
