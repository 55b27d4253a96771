"""Each graph of graphs/ again in PyTorch, with its inputs. These functions are the peers and define our result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bench.rows import Sizes

Function = Callable[..., Any]  # from a problem's inputs, in order, to a tensor or a tuple of them

EPSILON = 1e-5
FP8 = torch.float8_e4m3fn
FP8_GREATEST = 448
QUANTIZED_BLOCK = 128
NORM_GROUPS = 32
CONVOLUTION_TAPS = 4

# The floor's rates, an H100's, for each microsecond.
FLOPS_16_BIT = 800e6
BYTES_MOVED = 3e6


@dataclass(frozen=True)
class Problem:
    function: Function
    inputs: Mapping[str, Tensor]  # by their names in the graph
    elements_moved: float  # the fewest that must pass through device memory, in units of 16 bits
    flops: float = 0  # those in FP8 count half
    # The inputs whose first axis is every output's first axis, along which the check may go in pieces.
    batched: Sequence[str] = ()
    # What our outputs, after `decode`, are compared with. It is given float64 inputs, and is `function` by default.
    definition: Function | None = None
    decode: Function | None = None
    # For each result of `definition`, the narrowest type rounded to on the way; by default, the output's own.
    narrowest_types: Sequence[torch.dtype] = ()
    # Other ways to write `function` that make peers of their own.
    forms: Mapping[str, Function] = field(default_factory=dict)

    @property
    def floor_microseconds(self) -> float:
        return max(self.flops / FLOPS_16_BIT, 2 * self.elements_moved / BYTES_MOVED)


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
    return Problem(
        function, inputs, (m + n) * k / 2 + m * n, m * n * k, definition=definition, narrowest_types=narrowest
    )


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
