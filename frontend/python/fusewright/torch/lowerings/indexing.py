"""Gathers and scatters. An index out of range reads zero and writes nothing, where PyTorch would raise."""

from collections.abc import Sequence
from typing import Literal

from fusewright.errors import UnsupportedError
from fusewright.tensor import Dim, Operand, Tensor
from fusewright.torch.lowerings.registry import Site, aten, lowers
from fusewright.torch.symbols import product


@lowers(aten.embedding.default)
def embedding(site: Site, weight: Tensor, indices: Tensor, *_: object, **__: object) -> Tensor:
    return site.g.take(weight, indices)


@lowers(aten.embedding_dense_backward.default)
def embedding_backward(
    site: Site, dy: Tensor, indices: Tensor, num_weights: Dim, padding_idx: Dim, scale_grad_by_freq: bool
) -> Tensor:
    g, count = site.g, product(indices.shape)
    rows = g.reshape(indices, shape=[count, 1])
    if padding_idx != -1:
        rows = g.select(rows == padding_idx, -1, rows)
    sums = g.scatter(site.filled(0), rows, g.reshape(dy, shape=[count, site.shape[1]]), mode="add")
    if not scale_grad_by_freq:
        return sums
    uses = g.scatter(site.filled(0, [num_weights, 1], "i32"), rows, site.filled(1, [count, 1], "i32"), mode="add")
    return sums / g.max(uses, 1)


@lowers(aten.index_select.default)
def index_select(site: Site, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return site.g.take(site.at_least_1d(x), site.at_least_1d(index), axis=dim)


def _corner(site: Site, x: Tensor, shape: Sequence[Dim], spared: int | None = None) -> Tensor:
    for axis, dim in enumerate(shape):
        if axis != spared and dim != x.shape[axis]:
            x = site.g.slice(x, axis=axis, stop=dim)
    return x


@lowers(aten.gather.default)
def gather(site: Site, x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    if 0 in index.shape:
        return site.filled(0)
    x, index = site.at_least_1d(x), site.at_least_1d(index)
    return site.g.gather(_corner(site, x, index.shape, dim % x.ndim), index, axis=dim)


@lowers(aten.scatter.src, aten.scatter.value, aten.scatter_add.default)
def scatter(site: Site, x: Tensor, dim: int, index: Tensor, src: Operand) -> Tensor:
    if 0 in index.shape:
        return x
    g, x, index = site.g, site.at_least_1d(x), site.at_least_1d(index)
    axis = dim % x.ndim
    is_tensor = isinstance(src, Tensor) and src.ndim > 0
    updates = (
        _corner(site, src, index.shape) if is_tensor and isinstance(src, Tensor) else site.filled(src, index.shape)
    )
    lacking = [0 if other == axis else x.shape[other] - index.shape[other] for other in range(x.ndim)]
    if any(amount != 0 for amount in lacking):
        index = g.pad(index, -1, before=[0] * x.ndim, after=lacking)
        updates = g.pad(updates, before=[0] * x.ndim, after=lacking)
    return g.scatter(
        x, index, updates, axis=axis, mode="add" if site.node.target is aten.scatter_add.default else "set"
    )


class _Indexed:
    """Advanced indexing as one index along one axis of `x`, into which the indexed axes are merged."""

    def __init__(self, site: Site, x: Tensor, indices: Sequence[Tensor | None]) -> None:
        g = site.g
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        if any(index.dtype in ("bool", "u8") for index in given.values()):
            raise UnsupportedError("with a mask for an index, its dims depend on a tensor's values")
        others = [axis for axis in range(x.ndim) if axis not in given]
        are_adjacent = max(given) - min(given) + 1 == len(given)
        self.axis = min(given) if are_adjacent else 0
        self.order = [*others[: self.axis], *given, *others[self.axis :]]
        self.moved = g.transpose(x, order=self.order) if x.ndim > 1 else x
        self.before, self.after = self.moved.shape[: self.axis], self.moved.shape[self.axis + len(given) :]
        self.x = g.reshape(self.moved, shape=[*self.before, product(x.shape[axis] for axis in given), *self.after])

        merged = None
        for axis, index in given.items():
            length, wide = x.shape[axis], index.astype("i64")
            position = g.select(wide < 0, wide + length, wide)
            if merged is not None:  # one that is out of range must not land in a neighbouring row
                position = g.select(
                    (position >= 0) & (position < length) & (merged >= 0), merged * length + position, -1
                )
            merged = position
        assert merged is not None
        self.index = merged


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(site: Site, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    indexed = _Indexed(site, x, indices)
    return site.g.take(indexed.x, indexed.index, axis=indexed.axis)


@lowers(aten.index_put.default, aten._unsafe_index_put.default)
def index_put(
    site: Site, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    g, first = site.g, indices[0]
    if len(indices) == 1 and first is not None and first.dtype == "bool" and product(values.shape) == 1:
        value = g.reshape(values, shape=[]).astype(x.dtype)
        return g.select(site.with_rank(first, 0, x.ndim), x + value if accumulate else value, x)
    indexed = _Indexed(site, x, indices)
    count, shape = product(indexed.index.shape), [*indexed.before, *indexed.index.shape, *indexed.after]
    values = g.reshape(values, shape=values.shape[max(values.ndim - len(shape), 0) :])
    updates = g.reshape(site.filled(values, shape), shape=[*indexed.before, count, *indexed.after])
    positions = site.with_rank(g.reshape(indexed.index, shape=[count]), indexed.axis, indexed.x.ndim)
    mode: Literal["add", "set"] = "add" if accumulate else "set"
    moved = g.reshape(g.scatter(indexed.x, positions, updates, axis=indexed.axis, mode=mode), shape=indexed.moved.shape)
    return g.transpose(moved, order=[indexed.order.index(axis) for axis in range(x.ndim)]) if x.ndim > 1 else moved
