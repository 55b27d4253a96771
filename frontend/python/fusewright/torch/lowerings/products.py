"""Matrix products, convolution, pooling and attention."""

from collections.abc import Sequence
from typing import Any, Literal

import torch

from fusewright.errors import UnsupportedError
from fusewright.tensor import Dim, Operand, Tensor
from fusewright.torch import attention
from fusewright.torch.lowerings.pointwise import scaled
from fusewright.torch.lowerings.registry import Site, aten, lowers, repeated
from fusewright.torch.symbols import greater, product


def _precision(site: Site, setting: Any) -> Literal["exact", "tf32"]:
    """As PyTorch's own setting was when the graph was captured."""
    return "tf32" if site.dtype == "f32" and site.traced.is_cuda and setting.fp32_precision == "tf32" else "exact"


@lowers(aten.mm.default, aten.bmm.default, aten._int_mm.default)
def mm(site: Site, a: Tensor, b: Tensor) -> Tensor:
    return site.g.matmul(a, b, precision=_precision(site, torch.backends.cuda.matmul), dtype=site.dtype)


@lowers(aten.addmm.default, aten.baddbmm.default)
def addmm(site: Site, bias: Tensor, a: Tensor, b: Tensor, beta: Operand = 1, alpha: Operand = 1) -> Operand:
    precision = _precision(site, torch.backends.cuda.matmul)
    total = scaled(site, site.g.matmul(a, b, precision=precision, dtype=site.wide_dtype), alpha)
    ignores_bias = isinstance(beta, int | float) and beta == 0  # even if it is NaN
    return total if ignores_bias else site.g.add(total, scaled(site, bias, beta), dtype=site.dtype)


# Convolution


def _sliding(site: Site, axes: int, stride: Any, padding: Any, dilation: Any, groups: Dim) -> dict[str, Any]:
    lists = {"stride": stride, "padding": padding, "dilation": dilation}
    precision = _precision(site, torch.backends.cudnn.conv)
    return {name: repeated(values, axes) for name, values in lists.items()} | {"groups": groups, "precision": precision}


def _for_transposed(sliding: dict[str, Any], output_padding: Any) -> dict[str, Any]:
    extras = repeated(output_padding, len(sliding["stride"]))
    if any(extra >= stride for extra, stride in zip(extras, sliding["stride"], strict=True)):
        raise UnsupportedError("its output_padding is not below its stride")
    return sliding


@lowers(aten.convolution.default)
def convolution(site: Site, x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    stride, padding, dilation, transposed, output_padding, groups = settings
    g, sliding = site.g, _sliding(site, x.ndim - 2, stride, padding, dilation, groups)
    dtype = site.dtype if bias is None else site.wide_dtype
    if transposed:
        y = g.convolution_backward_data(
            x, w, size=site.shape[2:], **_for_transposed(sliding, output_padding), dtype=dtype
        )
    else:
        y = g.convolution(x, w, **sliding, dtype=dtype)
    return y if bias is None else g.add(y, site.with_rank(bias, 1, x.ndim), dtype=site.dtype)


@lowers(aten.convolution_backward.default)
def convolution_backward(site: Site, dy: Tensor, x: Tensor, w: Tensor, *settings: Any) -> list[Tensor]:
    _, stride, padding, dilation, transposed, output_padding, groups, _ = settings
    g, sliding = site.g, _sliding(site, x.ndim - 2, stride, padding, dilation, groups)
    if transposed:
        dx = g.convolution(dy, w, **_for_transposed(sliding, output_padding))
        dw = g.convolution_backward_weight(x, dy, window=w.shape[2:], **sliding)
    else:
        dx = g.convolution_backward_data(dy, w, size=x.shape[2:], **sliding)
        dw = g.convolution_backward_weight(dy, x, window=w.shape[2:], **sliding)
    return [dx, dw, g.reduce_sum(dy, axes=[0, *range(2, x.ndim)])]


# Pooling


def _pooled_axes(site: Site) -> int:
    return 3 if "3d" in str(site.node.target) else 2


def _windows(site: Site, x: Tensor, y_shape: Sequence[Dim], *settings: Any) -> dict[str, Any]:
    """Under ceil_mode the last window may reach past the padding."""
    window, stride, padding, dilation, ceil_mode = settings
    axes = _pooled_axes(site)
    window, stride, padding, dilation = (repeated(each, axes) for each in (window, stride or window, padding, dilation))
    after: list[Dim] = list(padding)
    for i in range(axes if ceil_mode else 0):
        reach = (y_shape[i - axes] - 1) * stride[i] + dilation[i] * (window[i] - 1) + 1
        after[i] = greater(reach - x.shape[i - axes] - padding[i], 0)
    return {"window": window, "stride": stride, "padding": padding, "padding_after": after, "dilation": dilation}


@lowers(aten.max_pool2d_with_indices.default, aten.max_pool3d_with_indices.default)
def max_pool(
    site: Site, x: Tensor, window: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Sequence[Tensor | None]:
    windows = _windows(site, x, site.shape, window, stride, padding, dilation, ceil_mode)
    return site.g.max_pool(x, **windows, results=2) if site.is_read(1) else [site.g.max_pool(x, **windows), None]


@lowers(aten.max_pool2d_with_indices_backward.default, aten.max_pool3d_with_indices_backward.default)
def max_pool_backward(site: Site, dy: Tensor, x: Tensor, *settings_and_indices: Any) -> Tensor:
    def flat(tensor: Tensor) -> Tensor:
        axes = _pooled_axes(site)
        return site.g.reshape(tensor, shape=[*tensor.shape[:-axes], product(tensor.shape[-axes:])])

    sums = site.g.scatter(flat(site.filled(0)), flat(settings_and_indices[-1]), flat(dy), axis=-1, mode="add")
    return site.g.reshape(sums, shape=x.shape)


def _average(site: Site, x: Tensor, y_shape: Sequence[Dim], *settings: Any) -> Tensor:
    window, stride, padding, ceil_mode, includes_padding, divisor = settings
    g, windows = site.g, _windows(site, x, y_shape, window, stride, padding, 1, ceil_mode)
    if divisor is not None:
        mean: Tensor = g.avg_pool(x, **windows, dtype=site.wide_dtype)
        return g.div(mean * product(windows["window"]), divisor)
    if includes_padding and ceil_mode:  # the padding counts, and what lies past it does not
        padding = windows["padding"]
        x = g.pad(x, before=padding, after=padding)
        beyond = [greater(after - own, 0) for after, own in zip(windows["padding_after"], padding, strict=True)]
        windows |= {"padding": [0] * len(padding), "padding_after": beyond}
    mean = g.avg_pool(x, **windows, include_padding=includes_padding and not ceil_mode)
    for axis in range(-_pooled_axes(site), 0):
        mean = mean if mean.shape[axis] == y_shape[axis] else g.slice(mean, axis=axis, stop=y_shape[axis])
    return mean


@lowers(aten.avg_pool2d.default, aten.avg_pool3d.default)
def avg_pool(site: Site, x: Tensor, *settings: Any) -> Tensor:
    defaults = (None, (), 0, False, True, None)
    return _average(site, x, site.shape, *settings, *defaults[len(settings) :])


@lowers(aten.avg_pool2d_backward.default, aten.avg_pool3d_backward.default)
def avg_pool_backward(site: Site, dy: Tensor, x: Tensor, *settings: Any) -> Tensor:
    source = site.g.cast(x)
    return site.g.gradients([_average(site, source, dy.shape, *settings)], [dy], [source])[0]


def _adaptive_average(site: Site, x: Tensor, sizes: Sequence[Dim]) -> Tensor:
    """Windows differ in length unless the sizes divide, so each axis is then averaged by a masked sum."""
    g, lengths = site.g, x.shape[-len(sizes) :]
    if all(isinstance(n, int) and n % size == 0 for n, size in zip(lengths, sizes, strict=True)):
        return g.avg_pool(x, window=[n // size for n, size in zip(lengths, sizes, strict=True)])
    x = x.astype(site.wide_dtype)
    for length, size in zip(lengths, sizes, strict=True):
        place, window = g.iota(shape=[length, 1], axis=0, dtype="i64"), g.iota(shape=[size], dtype="i64")
        start, end = window * length // size, ((window + 1) * length + size - 1) // size
        first = x.ndim - len(sizes)
        x = g.transpose(x, order=[*range(first), *range(first + 1, x.ndim), first])
        masked = g.select((place >= start) & (place < end), g.reshape(x, shape=[*x.shape, 1]), 0)
        x = g.reduce_sum(masked, axes=[-2], keep_dims=False) / (end - start)
    return x


@lowers(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default)
def adaptive_avg_pool(site: Site, x: Tensor, output_size: Sequence[Dim]) -> Tensor:
    return _adaptive_average(site, x, site.shape[-_pooled_axes(site) :])


@lowers(aten._adaptive_avg_pool2d_backward.default, aten._adaptive_avg_pool3d_backward.default)
def adaptive_avg_pool_backward(site: Site, dy: Tensor, x: Tensor) -> Tensor:
    source = site.g.cast(x)
    return site.g.gradients([_adaptive_average(site, source, dy.shape[-_pooled_axes(site) :])], [dy], [source])[0]


@lowers(torch.ops.fusewright.attention.default)
def attend(site: Site, *arguments: Any) -> Sequence[Tensor]:
    return attention.add_forward(site.g, *arguments[:-1])  # the last is its layout, which the passes choose here


@lowers(torch.ops.fusewright.attention_backward.default)
def attend_backward(site: Site, *arguments: Any) -> Sequence[Tensor]:
    return attention.add_backward(site.g, *arguments)
