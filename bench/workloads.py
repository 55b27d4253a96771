"""Each graph of graphs/ again in PyTorch, with its inputs. These functions are the peers and define our result."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from bench.rows import Sizes

Function = Callable[..., Any]  # from a problem's inputs, in order, to a tensor or a tuple of them

EPSILON = 1e-5
FP8 = torch.float8_e4m3fn
FP8_GREATEST = 448
QUANTIZED_BLOCK = 128
NORM_GROUPS = 32
CONVOLUTION_TAPS = 4
MX_BLOCK, NVFP4_BLOCK = 32, 16
E8M0_BIAS = 127
FP4_MAGNITUDES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
EXPERT_CONCENTRATION = 4.0  # of the Dirichlet distribution that shares the rows out
SOFTCAP = 50.0
SDPA_BACKENDS = {
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "flash2": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}
LARGEST_FLASH_HEAD = 256  # above which PyTorch is fastest with the scores in memory

# The floor's rates, an H100's, for each microsecond.
FLOPS_16_BIT = 800e6
BYTES_MOVED = 3e6


@dataclass(frozen=True)
class Problem:
    function: Function
    inputs: Mapping[str, Tensor]  # by their names in the graph
    elements_moved: float  # the fewest that must pass through device memory, in units of 16 bits
    flops: float = 0
    speed: float = 1  # of the tensor cores in the operands' type, relative to 16 bits
    # The inputs whose first axis is every output's first axis, along which the check may go in pieces.
    batched: Sequence[str] = ()
    # What our outputs, after `decode`, are compared with. It is given float64 inputs, and is `function` by default.
    definition: Function | None = None
    decode: Function | None = None
    # For each result of `definition`, the narrowest type rounded to on the way; by default, the output's own.
    narrowest_types: Sequence[torch.dtype] = ()
    # Other ways to write `function` that make peers of their own.
    forms: Mapping[str, Function] = field(default_factory=dict)
    # If set, it is what runs, given a form, compiled if the peer is, and then the inputs.
    around_forms: Function | None = None
    is_peer: bool = True  # whether `function` itself is worth timing, as it is and compiled

    @property
    def floor_microseconds(self) -> float:
        return max(self.flops / (self.speed * FLOPS_16_BIT), 2 * self.elements_moved / BYTES_MOVED)


@dataclass(frozen=True)
class Source:
    """Makes random inputs."""

    device: torch.device
    dtype: torch.dtype

    def normal(self, *shape: int, deviation: float = 1.0, dtype: torch.dtype | None = None) -> Tensor:
        return torch.empty(shape, device=self.device).normal_(std=deviation).to(dtype or self.dtype)

    def weight(self, *shape: int) -> Tensor:
        """Scaled so that a sum over its last axis keeps the variance."""
        return self.normal(*shape, deviation=shape[-1] ** -0.5)

    def integers(self, least: int, most: int, *shape: int, dtype: torch.dtype = torch.uint8) -> Tensor:
        return torch.randint(least, most + 1, shape, device=self.device, dtype=dtype)

    def scales(self, *shape: int, about: float = 1.0, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.empty(shape, device=self.device).uniform_(about / 2, about * 2).to(dtype)

    def image(self, count: int, channels: int, *extents: int) -> Tensor:
        """Channels last."""
        return self.normal(count, *extents, channels).movedim(-1, 1)

    def filters(self, count: int, channels: int, *window: int) -> Tensor:
        return self.weight(count, math.prod(window) * channels).view(count, *window, channels).movedim(-1, 1)

    def group_ends(self, rows: int, groups: int) -> Tensor:
        """Drawn on the host, so that every device gets the same groups."""
        shares = torch.distributions.Dirichlet(torch.full((groups,), EXPERT_CONCENTRATION)).sample()
        ends = (shares.cumsum(0) * rows).round().int()
        ends[-1] = rows
        return ends.to(self.device)


_WORKLOADS: dict[str, Callable[..., Problem]] = {}


def _workload(make: Callable[..., Problem]) -> Callable[..., Problem]:
    _WORKLOADS[make.__name__] = make
    return make


def make_problem(workload: str, sizes: Sizes, source: Source) -> Problem:
    torch.manual_seed(0)
    return _WORKLOADS[workload](source, **{name.lower(): value for name, value in sizes.items()})


def _rms_norm(x: Tensor, gain: Tensor) -> Tensor:
    return functional.rms_norm(x, gain.shape, gain, EPSILON)


def _product(function: Function, inputs: Mapping[str, Tensor], m: int, n: int, k: int, **more: Any) -> Problem:
    """A problem whose floor is that of one product."""
    return Problem(function, inputs, m * k + k * n + m * n, 2 * m * n * k, batched=["x"], **more)


@_workload
def gemm(source: Source, m: int, n: int, k: int) -> Problem:
    def function(x: Tensor, w: Tensor) -> Tensor:
        return functional.linear(x, w)

    return _product(function, dict(x=source.normal(m, k), w=source.weight(n, k)), m, n, k)


@_workload
def gemm_named(source: Source, m: int, n: int, k: int) -> Problem:
    return gemm(source, m, n, k)


@_workload
def gemm_strided(source: Source, m: int, n: int, k: int, **strides: int) -> Problem:
    x = source.normal(m, k).as_strided((m, k), (strides["xm"], strides["xk"]))
    w = source.weight(n, k).as_strided((k, n), (strides["wk"], strides["wn"]))
    return _product(torch.mm, dict(x=x, w=w), m, n, k)


@_workload
def gemm_bias_gelu(source: Source, m: int, n: int, k: int) -> Problem:
    def function(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        return functional.gelu(functional.linear(x, w, bias), approximate="tanh")

    def with_epilogue(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        return torch._addmm_activation(bias, x, w.t(), use_gelu=True)

    inputs = dict(x=source.normal(m, k), w=source.weight(n, k), bias=source.normal(n))
    return _product(function, inputs, m, n, k, forms={"cublaslt": with_epilogue})


@_workload
def gemm_swiglu(source: Source, m: int, n: int, k: int) -> Problem:
    def function(x: Tensor, w: Tensor) -> Tensor:
        both = functional.linear(x, w)
        return functional.silu(both[:, :n]) * both[:, n:]

    inputs = dict(x=source.normal(m, k), w=source.weight(2 * n, k))
    return Problem(function, inputs, m * k + 2 * k * n + m * n, 4 * m * n * k, batched=["x"])


@_workload
def gemm_fp8_amax(source: Source, m: int, n: int, k: int) -> Problem:
    result_type = source.dtype

    def function(x: Tensor, w: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        y = torch._scaled_mm(x, w.t(), scale_a=scale, scale_b=scale, out_dtype=result_type, use_fast_accum=True)
        return y, y.abs().amax()

    def definition(x: Tensor, w: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        y = functional.linear(x * scale, w * scale)
        return y, y.abs().amax()

    scale = torch.tensor(0.125, device=source.device)
    inputs = dict(x=source.normal(m, k, dtype=FP8), w=source.normal(n, k, dtype=FP8), scale=scale)
    # The tensor cores' short accumulator for FP8 is coarser than f16, so bf16's tolerance holds for either type.
    narrowest = [torch.bfloat16] * 2
    moved = (m + n) * k / 2 + m * n
    return Problem(function, inputs, moved, 2 * m * n * k, speed=2, definition=definition, narrowest_types=narrowest)


@_workload
def lora(source: Source, m: int, n: int, k: int, r: int) -> Problem:
    def function(x: Tensor, w: Tensor, down: Tensor, up: Tensor) -> Tensor:
        return functional.linear(x, w) + functional.linear(functional.linear(x, down), up)

    inputs = dict(x=source.normal(m, k), w=source.weight(n, k), down=source.weight(r, k), up=source.weight(n, r))
    return Problem(function, inputs, m * k + k * n + m * n, 2 * m * (k * n + k * r + r * n), batched=["x"])


@_workload
def rmsnorm_gemm(source: Source, m: int, n: int, k: int) -> Problem:
    def function(x: Tensor, gain: Tensor, w: Tensor) -> Tensor:
        return functional.linear(_rms_norm(x, gain), w)

    return _product(function, dict(x=source.normal(m, k), gain=source.normal(k), w=source.weight(n, k)), m, n, k)


@_workload
def gemm_tf32(source: Source, m: int, n: int, k: int) -> Problem:
    inputs = dict(x=source.normal(m, k, dtype=torch.float32), w=source.normal(n, k, dtype=torch.float32))
    moved = 2 * (m * k + k * n + m * n)
    return Problem(functional.linear, inputs, moved, 2 * m * n * k, speed=0.5, narrowest_types=[torch.float16])


@_workload
def gemm_int8(source: Source, m: int, n: int, k: int) -> Problem:
    def function(x: Tensor, w: Tensor) -> Tensor:
        return torch._int_mm(x, w.t())

    def definition(x: Tensor, w: Tensor) -> Tensor:
        return functional.linear(x.double(), w.double())

    x, w = (source.integers(-128, 127, rows, k, dtype=torch.int8) for rows in (m, n))
    return Problem(function, dict(x=x, w=w), (m + n) * k / 2 + 2 * m * n, 2 * m * n * k, speed=2, definition=definition)


def _scaled(values: Tensor, scales: Tensor) -> Tensor:
    """Each scale covers an equal block of the matrix."""
    blocks = values.unflatten(1, (scales.shape[1], -1)).unflatten(0, (len(scales), -1))
    return (blocks * scales[:, None, :, None]).reshape(values.shape)


def _nibbles(packed: Tensor) -> Tensor:
    return torch.stack([packed & 15, packed >> 4], -1).flatten(-2).long()


@_workload
def gemm_fp8_blocks(source: Source, m: int, n: int, k: int) -> Problem:
    result_type = source.dtype

    def function(x: Tensor, x_scales: Tensor, w: Tensor, w_scales: Tensor) -> Tensor:
        return torch._scaled_mm(x, w.t(), scale_a=x_scales, scale_b=w_scales.t(), out_dtype=result_type)

    def definition(x: Tensor, x_scales: Tensor, w: Tensor, w_scales: Tensor) -> Tensor:
        return functional.linear(_scaled(x, x_scales), _scaled(w, w_scales))

    blocks = k // QUANTIZED_BLOCK
    inputs = dict(x=source.normal(m, k, dtype=FP8), x_scales=source.scales(blocks, m).t())
    inputs |= dict(w=source.normal(n, k, dtype=FP8), w_scales=source.scales(n // QUANTIZED_BLOCK, blocks))
    moved, narrowest = (m + n) * k / 2 + m * n, [torch.bfloat16]  # as in gemm_fp8_amax
    return Problem(function, inputs, moved, 2 * m * n * k, speed=2, definition=definition, narrowest_types=narrowest)


@_workload
def gemm_mxfp8(source: Source, m: int, n: int, k: int) -> Problem:
    def dequantized(values: Tensor, exponents: Tensor) -> Tensor:
        return _scaled(values, (exponents.double() - E8M0_BIAS).exp2())

    def function(x: Tensor, x_scales: Tensor, w: Tensor, w_scales: Tensor) -> Tensor:
        return functional.linear(dequantized(x, x_scales), dequantized(w, w_scales))

    inputs = {}
    for name, rows in (("x", m), ("w", n)):
        inputs[name] = source.normal(rows, k, dtype=FP8)
        inputs[f"{name}_scales"] = source.integers(E8M0_BIAS - 4, E8M0_BIAS, rows, k // MX_BLOCK)
    return Problem(function, inputs, (m + n) * k / 2 + m * n, 2 * m * n * k)


@_workload
def gemm_nvfp4(source: Source, m: int, n: int, k: int) -> Problem:
    def dequantized(packed: Tensor, scales: Tensor, scale: Tensor) -> Tensor:
        magnitudes = scales.new_tensor(FP4_MAGNITUDES)
        return _scaled(torch.cat([magnitudes, -magnitudes])[_nibbles(packed)], scales * scale)

    def function(*operands: Tensor) -> Tensor:
        return functional.linear(dequantized(*operands[:3]), dequantized(*operands[3:]))

    inputs = {}
    for name, rows in (("x", m), ("w", n)):
        inputs[name] = source.integers(0, 255, rows, k // 2)
        inputs[f"{name}_scales"] = source.scales(rows, k // NVFP4_BLOCK, dtype=FP8)
        inputs[f"{name}_scale"] = source.scales(about=0.1)
    return Problem(function, inputs, (m + n) * k * (1 / 4 + 0.5 / NVFP4_BLOCK) + m * n, 2 * m * n * k)


@_workload
def gemm_int8_weights(source: Source, m: int, n: int, k: int) -> Problem:
    def function(x: Tensor, w: Tensor, scales: Tensor) -> Tensor:
        return functional.linear(x, w * scales.unsqueeze(1))

    w = source.integers(-128, 127, n, k, dtype=torch.int8)
    inputs = dict(x=source.normal(m, k), w=w, scales=source.scales(n, about=0.001, dtype=source.dtype))
    return Problem(function, inputs, m * k + k * n / 2 + m * n, 2 * m * n * k)


@_workload
def gemm_int4_weights(source: Source, m: int, n: int, k: int) -> Problem:
    def function(x: Tensor, w: Tensor, scales: Tensor) -> Tensor:
        return functional.linear(x, _scaled((_nibbles(w) ^ 8) - 8, scales))

    scales = source.scales(n, k // QUANTIZED_BLOCK, about=0.01, dtype=source.dtype)
    inputs = dict(x=source.normal(m, k), w=source.integers(0, 255, n, k // 2), scales=scales)
    return Problem(function, inputs, m * k + k * n / 4 + scales.numel() + m * n, 2 * m * n * k)


def _groups(ends: Tensor) -> list[slice]:
    return [slice(start, stop) for start, stop in itertools.pairwise([0, *ends.tolist()])]


def _product_by_groups(x: Tensor, w: Tensor, offs: Tensor) -> Tensor:
    """What torch._grouped_mm computes, in any type."""
    if w.dim() == 2:
        return torch.stack([x[:, group] @ w[group] for group in _groups(offs)])
    return torch.cat([x[group] @ matrix for group, matrix in zip(_groups(offs), w, strict=True)])


def _grouped(function: Function, inputs: Mapping[str, Tensor], elements_moved: int, flops: int) -> Problem:
    """`function` takes the grouped product to use, then the inputs."""

    def with_pytorch(*operands: Tensor) -> Any:
        return function(torch._grouped_mm, *operands)

    return Problem(with_pytorch, inputs, elements_moved, flops, definition=partial(function, _product_by_groups))


@_workload
def moe_swiglu(source: Source, m: int, g: int, n: int, k: int) -> Problem:
    def function(product: Function, x: Tensor, w: Tensor, ends: Tensor) -> Tensor:
        gate, up = product(x, w.transpose(1, 2), offs=ends).chunk(2, -1)
        return functional.silu(gate) * up

    ends = source.group_ends(m, g)
    inputs = dict(x=source.normal(m, k), w=source.weight(g, 2 * n, k), ends=ends)
    return _grouped(function, inputs, m * k + 2 * g * n * k + m * n, 4 * m * n * k)


@_workload
def grouped_gather(source: Source, m: int, g: int, n: int, k: int, t: int) -> Problem:
    def function(product: Function, x: Tensor, tokens: Tensor, w: Tensor, ends: Tensor) -> Any:
        return product(x.index_select(0, tokens), w.transpose(1, 2), offs=ends)

    ends, tokens = source.group_ends(m, g), source.integers(0, t - 1, m, dtype=torch.int32)
    inputs = dict(x=source.normal(t, k), tokens=tokens, w=source.weight(g, n, k), ends=ends)
    return _grouped(function, inputs, t * k + g * n * k + m * n, 2 * m * n * k)


@_workload
def grouped_backward_data(source: Source, m: int, g: int, n: int, k: int) -> Problem:
    def function(product: Function, dy: Tensor, w: Tensor, ends: Tensor) -> Any:
        return product(dy, w, offs=ends)

    ends = source.group_ends(m, g)
    inputs = dict(dy=source.normal(m, n), w=source.weight(g, n, k), ends=ends)
    return _grouped(function, inputs, m * k + g * n * k + m * n, 2 * m * n * k)


@_workload
def grouped_backward_weight(source: Source, m: int, g: int, n: int, k: int) -> Problem:
    def function(product: Function, dy: Tensor, x: Tensor, ends: Tensor) -> Any:
        return product(dy.t(), x, offs=ends)

    ends = source.group_ends(m, g)
    inputs = dict(dy=source.normal(m, n), x=source.normal(m, k), ends=ends)
    return _grouped(function, inputs, m * k + g * n * k + m * n, 2 * m * n * k)


@_workload
def add_rmsnorm(source: Source, m: int, n: int) -> Problem:
    def function(x: Tensor, residual: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
        total = x + residual
        return total, _rms_norm(total, gain)

    inputs = dict(x=source.normal(m, n), residual=source.normal(m, n), gain=source.normal(n))
    return Problem(function, inputs, 4 * m * n, batched=["x", "residual"])


@_workload
def rmsnorm_quant(source: Source, m: int, n: int) -> Problem:
    def blocks_and_scales(x: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
        blocks = _rms_norm(x, gain).float().unflatten(-1, (-1, QUANTIZED_BLOCK))
        return blocks, blocks.abs().amax(-1, keepdim=True).clamp(min=1e-8) / FP8_GREATEST

    def function(x: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
        blocks, scales = blocks_and_scales(x, gain)
        return (blocks / scales).to(FP8), scales

    def dequantize(quantized: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
        return quantized.float() * scales, scales

    return Problem(
        function,
        dict(x=source.normal(m, n), gain=source.normal(n)),
        m * n * (1.5 + 2 / QUANTIZED_BLOCK),
        batched=["x"],
        definition=blocks_and_scales,
        decode=dequantize,
        narrowest_types=[FP8, torch.float32],
    )


@_workload
def layernorm_backward(source: Source, m: int, n: int) -> Problem:
    def function(dy: Tensor, x: Tensor, mean: Tensor, inverse_deviation: Tensor, gain: Tensor) -> Any:
        # PyTorch wants a bias, but reads only its shape and type.
        return torch.ops.aten.native_layer_norm_backward(dy, x, [n], mean, inverse_deviation, gain, gain, [True] * 3)

    x = source.normal(m, n)
    variance, mean = torch.var_mean(x.float(), -1, correction=0, keepdim=True)
    statistics = dict(mean=mean, inverse_deviation=(variance + EPSILON).rsqrt())
    return Problem(function, dict(dy=source.normal(m, n), x=x, **statistics, gain=source.normal(n)), 3 * m * n)


@_workload
def softmax(source: Source, m: int, n: int) -> Problem:
    def function(x: Tensor) -> Tensor:
        return torch.softmax(x, -1)

    return Problem(function, dict(x=source.normal(m, n)), 2 * m * n, batched=["x"])


@_workload
def cross_entropy(source: Source, m: int, n: int) -> Problem:
    def function(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        log_probabilities = torch.log_softmax(logits.float(), -1)
        column = labels.unsqueeze(1)
        one_hot = (torch.arange(n, device=logits.device) == column).float()
        return -log_probabilities.gather(1, column), (log_probabilities.exp() - one_hot).to(logits.dtype)

    def with_probabilities(loss: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The -1 at each label makes up nearly all of the gradient's norm, so the rest is also judged alone."""
        return loss, gradient, gradient.clamp(min=0)

    inputs = dict(logits=source.normal(m, n), labels=torch.randint(n, (m,), device=source.device))
    return Problem(
        function,
        inputs,
        2 * m * n,
        batched=list(inputs),
        definition=lambda *exact: with_probabilities(*function(*exact)),
        decode=with_probabilities,
        narrowest_types=[torch.float32, source.dtype, source.dtype],
    )


@_workload
def qk_norm_rope(source: Source, t: int, h: int, d: int) -> Problem:
    def function(x: Tensor, gain: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        low, high = _rms_norm(x, gain).chunk(2, -1)
        return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)

    angles = dict(cos=source.normal(t, 1, d // 2), sin=source.normal(t, 1, d // 2))
    inputs = dict(x=source.normal(t, h, d), gain=source.normal(d), **angles)
    return Problem(function, inputs, 2 * t * h * d, batched=["x", *angles])


@_workload
def groupnorm_silu(source: Source, b: int, c: int, h: int, w: int) -> Problem:
    def function(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        return functional.silu(functional.group_norm(x, NORM_GROUPS, gain, bias, EPSILON))

    inputs = dict(x=source.normal(b, h, w, c).permute(0, 3, 1, 2), gain=source.normal(c), bias=source.normal(c))
    return Problem(function, inputs, 2 * b * c * h * w, batched=["x"])


@_workload
def causal_conv1d(source: Source, b: int, c: int, t: int) -> Problem:
    def delayed(x: Tensor) -> Tensor:
        return functional.pad(x, (CONVOLUTION_TAPS - 1, 0))

    def function(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        return functional.silu(functional.conv1d(delayed(x), w, bias, groups=c))

    def shifted(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        padded = delayed(x)
        terms = [padded[:, :, tap : tap + t] * w[:, :, tap] for tap in range(CONVOLUTION_TAPS)]
        return functional.silu(sum(terms) + bias.unsqueeze(1))

    inputs = dict(x=source.normal(b, c, t), w=source.weight(c, 1, CONVOLUTION_TAPS), bias=source.normal(c))
    return Problem(function, inputs, 2 * b * c * t, batched=["x"], forms={"compile_shifted": shifted})


@_workload
def causal_convolution(source: Source, b: int, c: int, t: int) -> Problem:
    return causal_conv1d(source, b, c, t)


def _layer(source: Source, b: int, c: int, n: int, h: int, r: int, s: int, g: int = 1) -> tuple[Tensor, Tensor, Tensor]:
    """A convolution's x, w and y, or their gradients."""
    p = -(-h // s)
    return source.image(b, g * c, h, h), source.filters(g * n, c, r, r), source.image(b, g * n, p, p)


def _convolving(function: Function, inputs: Mapping[str, Tensor], layer: Sequence[Tensor], **more: Any) -> Problem:
    """A problem whose floor is that of the layer's convolution, in any direction."""
    x, w, y = layer
    elements_read = min(x.numel(), y[:, 0].numel() * x.shape[1] * w[0, 0].numel())  # a stride may skip some
    return Problem(function, inputs, elements_read + w.numel() + y.numel(), 2 * y.numel() * w[0].numel(), **more)


@_workload
def convolution(source: Source, r: int, s: int, **sizes: int) -> Problem:
    x, w, _ = layer = _layer(source, r=r, s=s, **sizes)
    return _convolving(partial(functional.conv2d, stride=s, padding=r // 2), dict(x=x, w=w), layer, batched=["x"])


def _gradient(position: int, dy: Tensor, x: Tensor, w: Tensor, stride: int) -> Any:
    """For x or for w. Of that one PyTorch reads only the shape, type and layout."""
    sliding = [stride] * 2, [w.shape[-1] // 2] * 2, [1, 1]
    wanted = [result == position for result in range(3)]
    return torch.ops.aten.convolution_backward(dy, x, w, None, *sliding, False, [0, 0], 1, wanted)[position]


@_workload
def convolution_backward_data(source: Source, s: int, **sizes: int) -> Problem:
    x, w, dy = layer = _layer(source, s=s, **sizes)
    return _convolving(lambda dy, w: _gradient(0, dy, x.to(dy.dtype), w, s), dict(dy=dy, w=w), layer)


@_workload
def convolution_backward_weight(source: Source, s: int, **sizes: int) -> Problem:
    x, w, dy = layer = _layer(source, s=s, **sizes)
    return _convolving(lambda dy, x: _gradient(1, dy, x, w.to(dy.dtype), s), dict(dy=dy, x=x), layer)


@_workload
def conv_bias_relu(source: Source, r: int, s: int, g: int, **sizes: int) -> Problem:
    def function(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        return functional.relu(functional.conv2d(x, w, bias, s, r // 2, groups=g))

    def fused(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        return torch.cudnn_convolution_relu(x, w, bias, [s, s], [r // 2] * 2, [1, 1], g)

    x, w, _ = layer = _layer(source, r=r, s=s, g=g, **sizes)
    inputs = dict(x=x, w=w, bias=source.normal(len(w)))
    return _convolving(function, inputs, layer, batched=["x"], forms={"cudnn_fused": fused})


@_workload
def conv3d_rmsnorm_silu(source: Source, c: int, t: int, h: int) -> Problem:
    def function(x: Tensor, w: Tensor, bias: Tensor, gain: Tensor) -> Tensor:
        return functional.silu(_rms_norm(functional.conv3d(x, w, bias, padding=1).movedim(1, -1), gain))

    x, w = source.image(1, c, t, h, h), source.filters(c, c, 3, 3, 3)
    return _convolving(function, dict(x=x, w=w, bias=source.normal(c), gain=source.normal(c)), (x, w, x))


# Attention. k and v have h heads, and each serves g heads of q.


def _attend(q: Tensor, k: Tensor, v: Tensor, window: int | None = None, cap: float | None = None) -> Tensor:
    """A head at a time, to bound the memory. With a window, a row sees that many keys, up to its own."""
    o = torch.empty_like(q)
    if window is not None:
        distance = torch.arange(q.shape[2], device=q.device)[:, None] - torch.arange(k.shape[2], device=q.device)
        hidden = (distance < 0) | (distance >= window)
    for sequence, head in itertools.product(range(len(q)), range(q.shape[1])):
        shared = head * k.shape[1] // q.shape[1]
        scores = q[sequence, head] @ k[sequence, shared].T / math.sqrt(q.shape[3])
        if cap is not None:
            scores = cap * torch.tanh(scores / cap)
        if window is not None:
            scores.masked_fill_(hidden, -math.inf)
        o[sequence, head] = scores.softmax(-1) @ v[sequence, shared]
    return o


def _attention(source: Source, b: int, h: int, g: int, rows: int, t: int, d: int, causal: bool = False) -> Problem:
    def on(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with sdpa_kernel(backend):
            return functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=g > 1)

    def unfused(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if g > 1:
            k, v = k.repeat_interleave(g, 1), v.repeat_interleave(g, 1)
        scores = (q * d**-0.5) @ k.mT
        if causal:
            positions = torch.arange(t, device=q.device)
            scores = scores.masked_fill(positions[:, None] < positions, -math.inf)
        return scores.softmax(-1) @ v

    forms: dict[str, Function] = {name: partial(on, backend) for name, backend in SDPA_BACKENDS.items()}
    if d > LARGEST_FLASH_HEAD:
        forms |= dict(unfused=unfused, unfused_compile=unfused)
    inputs = dict(q=source.normal(b, h * g, rows, d), k=source.normal(b, h, t, d), v=source.normal(b, h, t, d))
    return Problem(
        partial(_attend, window=t if causal else None),
        inputs,
        2 * b * h * d * (g * rows + t),
        (2 if causal else 4) * b * h * g * rows * t * d,
        batched=list(inputs),
        forms=forms,
        is_peer=False,
    )


@_workload
def attention(source: Source, t: int, **sizes: int) -> Problem:
    return _attention(source, rows=t, t=t, causal=False, **sizes)


@_workload
def attention_causal(source: Source, t: int, **sizes: int) -> Problem:
    return _attention(source, rows=t, t=t, causal=True, **sizes)


@_workload
def attention_decode(source: Source, **sizes: int) -> Problem:
    return _attention(source, rows=1, causal=False, **sizes)


def _with_gradients(forward: Function, *tensors: Tensor) -> tuple[Tensor, ...]:
    """The result for all but the last of the tensors, and their gradients if the last is that for the result."""
    operands = [tensor.detach().requires_grad_() for tensor in tensors[:-1]]
    with torch.enable_grad():
        result = forward(*operands)
    return result.detach(), *torch.autograd.grad(result, operands, tensors[-1])


def _training(source: Source, forward: Problem) -> Problem:
    def function(q: Tensor, k: Tensor, v: Tensor, do: Tensor) -> tuple[Tensor, ...]:
        """A head at a time, since autograd holds on to the scores."""
        o, dq, dk, dv = map(torch.zeros_like, (q, q, k, v))
        for sequence, head in itertools.product(range(len(q)), range(q.shape[1])):
            own = sequence, head, None, None
            shared = sequence, head * k.shape[1] // q.shape[1], None, None
            parts = _with_gradients(forward.function, q[own], k[shared], v[shared], do[own])
            for total, part in zip((o[own], dq[own], dk[shared], dv[shared]), parts, strict=True):
                total.add_(part)
        return o, dq, dk, dv

    inputs = dict(forward.inputs, do=source.normal(*forward.inputs["q"].shape))
    return replace(
        forward,
        function=function,
        inputs=inputs,
        elements_moved=2 * forward.elements_moved,
        flops=3.5 * forward.flops,  # five products to the forward's two
        batched=list(inputs),
        around_forms=_with_gradients,
    )


@_workload
def attention_train(source: Source, **sizes: int) -> Problem:
    return _training(source, attention(source, **sizes))


@_workload
def attention_causal_train(source: Source, **sizes: int) -> Problem:
    return _training(source, attention_causal(source, **sizes))


@_workload
def attention_softcap_window(source: Source, b: int, h: int, g: int, t: int, d: int, w: int) -> Problem:
    def is_seen(_batch: Tensor, _head: Tensor, row: Tensor, key: Tensor) -> Tensor:
        return (row >= key) & (row - key < w)

    def capped(score: Tensor, _batch: Tensor, _head: Tensor, _row: Tensor, _key: Tensor) -> Tensor:
        return SOFTCAP * torch.tanh(score / SOFTCAP)

    def flex(q: Tensor, k: Tensor, v: Tensor) -> Any:
        return flex_attention(q, k, v, capped, blocks, enable_gqa=g > 1)

    blocks = create_block_mask(is_seen, None, None, t, t, device=source.device)
    reach = min(w, t)
    return replace(
        _attention(source, b, h, g, t, t, d),
        function=partial(_attend, window=w, cap=SOFTCAP),
        flops=4 * b * h * g * d * (t * reach - reach * (reach - 1) // 2),
        forms={"flex": flex},
    )


@_workload
def attention_paged(source: Source, b: int, t: int, p: int, **sizes: int) -> Problem:
    """Holds the values of attention_decode, so that either's result serves for both."""
    plain = attention_decode(source, b=b, t=t, **sizes)
    order = torch.randperm(b * -(-t // p), device=source.device)

    def paged(cache: Tensor) -> Tensor:
        pages = functional.pad(cache, (0, 0, 0, -t % p)).unflatten(2, (-1, p)).transpose(1, 2).flatten(0, 1)
        return pages[order.argsort()].contiguous()

    def function(q: Tensor, k: Tensor, v: Tensor, _lengths: Tensor, table: Tensor) -> Tensor:
        return _attend(q, *(pool[table].transpose(1, 2).flatten(2, 3)[:, :, :t] for pool in (k, v)))

    inputs = dict(q=plain.inputs["q"], k=paged(plain.inputs["k"]), v=paged(plain.inputs["v"]))
    inputs |= dict(lengths=torch.full((b,), t, dtype=torch.int32, device=source.device), table=order.int().view(b, -1))
    return replace(plain, function=function, inputs=inputs, batched=["q", "lengths", "table"], forms={})


@_workload
def attention_fp8(source: Source, b: int, h: int, g: int, t: int, d: int) -> Problem:
    wide = _attention(source, b, h, g, t, t, d)
    inputs = {name: tensor.to(FP8) for name, tensor in wide.inputs.items()}
    moved = b * h * t * d * (1.5 * g + 1)
    return replace(wide, inputs=inputs, elements_moved=moved, speed=2, narrowest_types=[FP8], forms={})


@_workload
def attention_ragged(source: Source, b: int, h: int, g: int, t: int, d: int) -> Problem:
    """The lengths are in the ratios 1 to b, in a random order."""
    shares = (torch.randperm(b) + 1).cumsum(0)
    ends = shares * t // shares[-1]
    sequences = _groups(ends)
    lengths = [sequence.stop - sequence.start for sequence in sequences]

    def function(q: Tensor, k: Tensor, v: Tensor, _offsets: Tensor) -> Tensor:
        q, k, v = (x.transpose(0, 1)[None] for x in (q, k, v))
        return torch.cat([_attend(q[:, :, part], k[:, :, part], v[:, :, part], t) for part in sequences], 2)

    def flash(q: Tensor, k: Tensor, v: Tensor, offsets: Tensor) -> Any:
        longest = max(lengths)
        return torch.ops.aten._flash_attention_forward(q, k, v, offsets, offsets, longest, longest, 0.0, True, False)[0]

    inputs = dict(q=source.normal(t, h * g, d), k=source.normal(t, h, d), v=source.normal(t, h, d))
    inputs["offsets"] = functional.pad(ends, (1, 0)).to(source.device, torch.int32)
    flops = 2 * h * g * d * sum(length**2 for length in lengths)
    return Problem(function, inputs, 2 * t * h * d * (g + 1), flops, forms={"flash2": flash}, is_peer=False)
