"""Ops that move values without changing them."""

from collections.abc import Sequence
from itertools import accumulate

from fusewright.errors import UnsupportedError
from fusewright.tensor import Dim, Operand, Tensor
from fusewright.torch.lowerings.registry import Site, aten, lowers
from fusewright.torch.symbols import UnnamableError, at_least, bounds, greater, lesser


@lowers(aten.view.default, aten._unsafe_view.default, aten.reshape.default, aten.unsqueeze.default)
@lowers(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
def reshape(site: Site, x: Tensor, *_: object) -> Tensor:
    return site.g.reshape(x, shape=site.shape)


@lowers(aten.permute.default)
def permute(site: Site, x: Tensor, dims: Sequence[int]) -> Tensor:
    return site.g.transpose(x, order=[axis % x.ndim for axis in dims]) if x.ndim > 1 else x


@lowers(aten.expand.default)
def expand(site: Site, x: Tensor, *_: object, **__: object) -> Tensor:
    return site.g.broadcast(x, shape=site.shape)


def _position(index: Dim, length: Dim) -> Dim:
    return index if at_least(index, 0) else index + length


def _start(site: Site, start: Dim | None, length: Dim) -> Dim | Tensor:
    """A tensor, where the ranges of the sizes do not settle whether it lies within the axis."""
    position = 0 if start is None else _position(start, length)
    try:
        return lesser(greater(position, 0), length)
    except UnnamableError:
        return site.g.clamp(position, 0, length)


def _lies_within(start: Dim, count: Dim, step: Dim, length: Dim) -> bool:
    """Always, and not only at the sizes that PyTorch's guards admit."""
    return min(bounds(each)[0] for each in (start, count, length - (start + (count - 1) * step + 1))) >= 0


def _positions(site: Site, start: Dim | Tensor, count: Dim, step: Dim) -> Tensor:
    return site.g.iota(shape=[count], dtype="i64") * step + start


def _part(site: Site, x: Tensor, axis: int, start: Dim | Tensor, count: Dim, step: Dim = 1) -> Tensor:
    if count == 0:
        return site.g.slice(x, axis=axis, start=0, stop=0)
    if isinstance(start, Tensor) or not _lies_within(start, count, step, x.shape[axis]):
        return site.g.take(x, _positions(site, start, count, step), axis=axis)
    return site.g.slice(x, axis=axis, start=start, stop=start + (count - 1) * step + 1, step=step)


@lowers(aten.slice.Tensor)
def slice_(
    site: Site, x: Tensor, dim: int = 0, start: Dim | None = None, end: Dim | None = None, step: Dim = 1
) -> Tensor:
    return _part(site, x, dim, _start(site, start, x.shape[dim]), site.shape[dim], step)


@lowers(aten.select.int)
def select(site: Site, x: Tensor, dim: int, index: Dim) -> Tensor:
    return _part(site, x, dim, _position(index, x.shape[dim]), 1)


@lowers(aten.split_with_sizes.default)
def split(site: Site, x: Tensor, split_sizes: Sequence[Dim], dim: int = 0) -> list[Tensor]:
    starts = accumulate(split_sizes, initial=0)
    return [_part(site, x, dim, start, count) for start, count in zip(starts, split_sizes, strict=False)]


@lowers(aten.cat.default)
def cat(site: Site, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    parts = [x.astype(site.dtype) for x in tensors if 0 not in x.shape]  # an empty one may have any rank
    return site.g.concat(*parts, axis=dim) if parts else site.filled(0)


@lowers(aten.flip.default)
def flip(site: Site, x: Tensor, dims: Sequence[int]) -> Tensor:
    return site.g.reverse(x, axes=dims) if dims and x.ndim else x


@lowers(aten.repeat.default)
def repeat(site: Site, x: Tensor, repeats: Sequence[Dim]) -> Tensor:
    g = site.g
    x = site.with_rank(x, len(repeats) - x.ndim, len(repeats))
    for axis, times in enumerate(repeats):
        before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if times != 1:
            spread = g.broadcast(
                g.reshape(x, shape=[*before, 1, length, *after]), shape=[*before, times, length, *after]
            )
            x = g.reshape(spread, shape=[*before, times * length, *after])
    return x


@lowers(aten.constant_pad_nd.default)
def pad(site: Site, x: Tensor, pad: Sequence[Dim], value: Operand = 0) -> Tensor:
    """PyTorch lists the last axis first, and a negative amount cuts."""
    before, after = list(pad[-2::-2]), list(pad[::-2])
    if not pad:
        return x
    x = site.g.pad(
        x, value, before=[greater(n, 0) for n in before], after=[greater(n, 0) for n in after], dtype=site.dtype
    )
    for axis, amount in enumerate(before, x.ndim - len(before)):
        if x.shape[axis] != site.shape[axis]:
            x = _part(site, x, axis, greater(-amount, 0), site.shape[axis])
    return x


def _replace_part(site: Site, x: Tensor, part: Tensor, axis: int, start: Dim | Tensor, step: Dim) -> Tensor:
    g, count, length = site.g, part.shape[axis], x.shape[axis]
    if count == 0:
        return x
    if step != 1 or isinstance(start, Tensor) or not _lies_within(start, count, step, length):
        return g.scatter(x, site.with_rank(_positions(site, start, count, step), axis, x.ndim), part, axis=axis)
    parts = [_part(site, x, axis, 0, start), part, _part(site, x, axis, start + count, length - start - count)]
    return g.concat(*(each for each in parts if each.shape[axis] != 0), axis=axis)


@lowers(aten.slice_scatter.default)
def slice_scatter(
    site: Site, x: Tensor, src: Tensor, dim: int = 0, start: Dim | None = None, end: Dim | None = None, step: Dim = 1
) -> Tensor:
    return _replace_part(site, x, src.astype(x.dtype), dim % x.ndim, _start(site, start, x.shape[dim]), step)


@lowers(aten.select_scatter.default)
def select_scatter(site: Site, x: Tensor, src: Tensor, dim: int, index: Dim) -> Tensor:
    axis = dim % x.ndim
    part = site.g.reshape(src.astype(x.dtype), shape=[*x.shape[:axis], 1, *x.shape[axis + 1 :]])
    return _replace_part(site, x, part, axis, _position(index, x.shape[axis]), 1)


@lowers(aten.diagonal_scatter.default)
def diagonal_scatter(site: Site, x: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    g, axes = site.g, [dim1 % x.ndim, dim2 % x.ndim]
    if 0 in src.shape:
        return x
    order = [*(axis for axis in range(x.ndim) if axis not in axes), *axes]
    moved = g.transpose(x, order=order)
    row, column = (g.iota(shape=moved.shape[-2:], axis=axis) for axis in range(2))
    chosen = g.select(column - row == offset, g.take(src.astype(x.dtype), g.min(row, column), axis=-1), moved)
    return g.transpose(chosen, order=[order.index(axis) for axis in range(x.ndim)])


@lowers(aten.diagonal.default)
def diagonal(site: Site, x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    pair = [dim1 % x.ndim, dim2 % x.ndim]
    x = site.g.transpose(x, order=[*(axis for axis in range(x.ndim) if axis not in pair), *pair])
    *others, rows, columns = x.shape
    flat = site.g.reshape(x, shape=[*others, rows * columns])
    return _part(site, flat, -1, offset if offset >= 0 else -offset * columns, site.shape[-1], columns + 1)


@lowers(aten.unfold.default)
def unfold(site: Site, x: Tensor, dimension: int, size: Dim, step: Dim) -> Tensor:
    g, x = site.g, site.at_least_1d(x)
    axis = dimension % x.ndim
    windows = [(x.shape[axis] - size) // step + 1, size]
    taken = g.take(x, g.iota(shape=windows, axis=0) * step + g.iota(shape=windows, axis=1), axis=axis)
    return g.transpose(taken, order=[*(other for other in range(taken.ndim) if other != axis + 1), axis + 1])


@lowers(aten.as_strided.default)
def as_strided(
    site: Site, x: Tensor, size: Sequence[Dim], stride: Sequence[Dim], storage_offset: Dim | None = None
) -> Tensor:
    """Only within a tensor that fills the start of its storage, since the rest of a storage is not in the graph."""
    g, traced = site.g, site.node.args[0].meta["val"]
    order = list(traced.dim_order())
    flat = g.reshape(permute(site, x, order), shape=[-1])
    offset = storage_offset or 0
    end = sum(((dim - 1) * by for dim, by in zip(size, stride, strict=True)), offset)
    is_whole = traced.permute(order).is_contiguous() and site.translation.value(traced.storage_offset()) == 0
    if not is_whole or (0 not in size and at_least(end, flat.shape[0])):
        raise UnsupportedError("it reaches into storage that is not its operand's")
    positions = site.filled(offset, size, "i64")
    for axis, by in enumerate(stride):
        positions = positions + g.iota(shape=size, axis=axis, dtype="i64") * by
    return g.take(flat, positions)
