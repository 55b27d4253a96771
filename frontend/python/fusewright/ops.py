"""A method for each op. generate_ops.py writes this file from the op table, so do not edit it."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Literal, overload

from fusewright._builder import Builder, Data, DTypes, Region
from fusewright.tensor import Dim, DType, Operand, Tensor


class Ops(Builder):
    """`dtype` is the type that a result is rounded to, and `results` how many of an op's results are wanted."""

    def abs(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """|x|."""
        return self._apply("abs", [x], {}, dtype)[0]

    def add(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """a + b."""
        return self._apply("add", [a, b], {}, dtype)[0]

    def add_square(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """a + b * b."""
        return self._apply("add_square", [a, b], {}, dtype)[0]

    def argmax(self, x: Operand, *, axes: Sequence[Dim] | None = None, keep_dims: bool = True, dtype: DType | None = None) -> Tensor:
        """The row-major position, among the reduced axes, of the first greatest element."""
        return self._apply("argmax", [x], {"axes": ("ints", axes), "keep_dims": ("flag", keep_dims)}, dtype)[0]

    def argmin(self, x: Operand, *, axes: Sequence[Dim] | None = None, keep_dims: bool = True, dtype: DType | None = None) -> Tensor:
        """The row-major position, among the reduced axes, of the first least element."""
        return self._apply("argmin", [x], {"axes": ("ints", axes), "keep_dims": ("flag", keep_dims)}, dtype)[0]

    @overload
    def attention(self, q: Operand, k: Operand, v: Operand, scale: Operand | None = None, bias: Operand | None = None, sink: Operand | None = None, visible: Operand | None = None, blocks: Operand | None = None, intervals: Operand | None = None, q_lengths: Operand | None = None, kv_lengths: Operand | None = None, q_offsets: Operand | None = None, kv_offsets: Operand | None = None, pages: Operand | None = None, v_pages: Operand | None = None, dropout: Operand | None = None, seed: Operand | None = None, offset: Operand | None = None, *, causal: Literal["none", "top_left", "bottom_right"] = "none", keys_before: Dim | None = None, keys_after: Dim | None = None, block: Sequence[Dim] | None = None, longest_q: Dim | None = None, longest_kv: Dim | None = None, softmax: bool = True, half_sums: Literal["none", "scores", "values", "both"] = "none", score: Region | None = None, mask: Region | None = None, dtype: DTypes = None, results: None = None) -> Tensor: ...
    @overload
    def attention(self, q: Operand, k: Operand, v: Operand, scale: Operand | None = None, bias: Operand | None = None, sink: Operand | None = None, visible: Operand | None = None, blocks: Operand | None = None, intervals: Operand | None = None, q_lengths: Operand | None = None, kv_lengths: Operand | None = None, q_offsets: Operand | None = None, kv_offsets: Operand | None = None, pages: Operand | None = None, v_pages: Operand | None = None, dropout: Operand | None = None, seed: Operand | None = None, offset: Operand | None = None, *, causal: Literal["none", "top_left", "bottom_right"] = "none", keys_before: Dim | None = None, keys_after: Dim | None = None, block: Sequence[Dim] | None = None, longest_q: Dim | None = None, longest_kv: Dim | None = None, softmax: bool = True, half_sums: Literal["none", "scores", "values", "both"] = "none", score: Region | None = None, mask: Region | None = None, dtype: DTypes = None, results: int) -> tuple[Tensor, ...]: ...
    def attention(self, q: Operand, k: Operand, v: Operand, scale: Operand | None = None, bias: Operand | None = None, sink: Operand | None = None, visible: Operand | None = None, blocks: Operand | None = None, intervals: Operand | None = None, q_lengths: Operand | None = None, kv_lengths: Operand | None = None, q_offsets: Operand | None = None, kv_offsets: Operand | None = None, pages: Operand | None = None, v_pages: Operand | None = None, dropout: Operand | None = None, seed: Operand | None = None, offset: Operand | None = None, *, causal: Literal["none", "top_left", "bottom_right"] = "none", keys_before: Dim | None = None, keys_after: Dim | None = None, block: Sequence[Dim] | None = None, longest_q: Dim | None = None, longest_kv: Dim | None = None, softmax: bool = True, half_sums: Literal["none", "scores", "values", "both"] = "none", score: Region | None = None, mask: Region | None = None, dtype: DTypes = None, results: int | None = None) -> Tensor | tuple[Tensor, ...]:
        """softmax(score(q k^T * scale + bias)) v on [B,H,S,D], over the keys that each row sees. Its results are o,
        lse?."""
        tensors = self._apply("attention", [q, k, v, scale, bias, sink, visible, blocks, intervals, q_lengths, kv_lengths, q_offsets, kv_offsets, pages, v_pages, dropout, seed, offset], {"causal": ("text", causal), "keys_before": ("int", keys_before), "keys_after": ("int", keys_after), "block": ("ints", block), "longest_q": ("int", longest_q), "longest_kv": ("int", longest_kv), "softmax": ("flag", softmax), "half_sums": ("text", half_sums), "score": ("region", score), "mask": ("region", mask)}, dtype, results)
        return tensors[0] if results is None else tensors

    def attention_backward(self, q: Operand, k: Operand, v: Operand, do: Operand, o: Operand | None = None, lse: Operand | None = None, scale: Operand | None = None, bias: Operand | None = None, sink: Operand | None = None, visible: Operand | None = None, blocks: Operand | None = None, intervals: Operand | None = None, q_lengths: Operand | None = None, kv_lengths: Operand | None = None, q_offsets: Operand | None = None, kv_offsets: Operand | None = None, pages: Operand | None = None, v_pages: Operand | None = None, dropout: Operand | None = None, seed: Operand | None = None, offset: Operand | None = None, dlse: Operand | None = None, delta: Operand | None = None, *, causal: Literal["none", "top_left", "bottom_right"] = "none", keys_before: Dim | None = None, keys_after: Dim | None = None, block: Sequence[Dim] | None = None, longest_q: Dim | None = None, longest_kv: Dim | None = None, softmax: bool = True, half_sums: Literal["none", "scores", "values", "both"] = "none", score: Region | None = None, mask: Region | None = None, score_gradient: Region | None = None, dtype: DTypes = None, results: int | None = None) -> tuple[Tensor, ...]:
        """The gradients of attention, from its results. Without a bias, `dsink` is the fourth result. Its results are
        dq, dk, dv, dbias?, dsink?."""
        return self._apply("attention_backward", [q, k, v, do, o, lse, scale, bias, sink, visible, blocks, intervals, q_lengths, kv_lengths, q_offsets, kv_offsets, pages, v_pages, dropout, seed, offset, dlse, delta], {"causal": ("text", causal), "keys_before": ("int", keys_before), "keys_after": ("int", keys_after), "block": ("ints", block), "longest_q": ("int", longest_q), "longest_kv": ("int", longest_kv), "softmax": ("flag", softmax), "half_sums": ("text", half_sums), "score": ("region", score), "mask": ("region", mask), "score_gradient": ("region", score_gradient)}, dtype, results)

    def avg_pool(self, x: Operand, *, window: Sequence[Dim], stride: Sequence[Dim] | None = None, padding: Sequence[Dim] | None = None, padding_after: Sequence[Dim] | None = None, dilation: Sequence[Dim] | None = None, include_padding: bool = True, dtype: DType | None = None) -> Tensor:
        """The mean of each window on the last axes."""
        return self._apply("avg_pool", [x], {"window": ("ints", window), "stride": ("ints", stride), "padding": ("ints", padding), "padding_after": ("ints", padding_after), "dilation": ("ints", dilation), "include_padding": ("flag", include_padding)}, dtype)[0]

    @overload
    def batch_norm(self, x: Operand, scale: Operand | None = None, bias: Operand | None = None, epsilon: Operand | None = None, running_mean: Operand | None = None, running_var: Operand | None = None, momentum: Operand | None = None, *, dtype: DTypes = None, results: None = None) -> Tensor: ...
    @overload
    def batch_norm(self, x: Operand, scale: Operand | None = None, bias: Operand | None = None, epsilon: Operand | None = None, running_mean: Operand | None = None, running_var: Operand | None = None, momentum: Operand | None = None, *, dtype: DTypes = None, results: int) -> tuple[Tensor, ...]: ...
    def batch_norm(self, x: Operand, scale: Operand | None = None, bias: Operand | None = None, epsilon: Operand | None = None, running_mean: Operand | None = None, running_var: Operand | None = None, momentum: Operand | None = None, *, dtype: DTypes = None, results: int | None = None) -> Tensor | tuple[Tensor, ...]:
        """Normalizes and scales each channel of [N,C,..] by the batch's statistics, and moves the running ones toward
        them. Its results are y, mean?, inv_std?, next_mean?, next_var?."""
        tensors = self._apply("batch_norm", [x, scale, bias, epsilon, running_mean, running_var, momentum], {}, dtype, results)
        return tensors[0] if results is None else tensors

    @overload
    def batch_norm_backward(self, dy: Operand, x: Operand, mean: Operand, inv_std: Operand, scale: Operand | None = None, *, training: bool = True, dtype: DTypes = None, results: None = None) -> Tensor: ...
    @overload
    def batch_norm_backward(self, dy: Operand, x: Operand, mean: Operand, inv_std: Operand, scale: Operand | None = None, *, training: bool = True, dtype: DTypes = None, results: int) -> tuple[Tensor, ...]: ...
    def batch_norm_backward(self, dy: Operand, x: Operand, mean: Operand, inv_std: Operand, scale: Operand | None = None, *, training: bool = True, dtype: DTypes = None, results: int | None = None) -> Tensor | tuple[Tensor, ...]:
        """The gradients of batch_norm, or without `training` of batch_norm_inference. Its results are dx, dscale?,
        dbias?."""
        tensors = self._apply("batch_norm_backward", [dy, x, mean, inv_std, scale], {"training": ("flag", training)}, dtype, results)
        return tensors[0] if results is None else tensors

    def batch_norm_inference(self, x: Operand, mean: Operand, variance: Operand | None = None, scale: Operand | None = None, bias: Operand | None = None, epsilon: Operand | None = None, inv_std: Operand | None = None, *, dtype: DType | None = None) -> Tensor:
        """batch_norm by given statistics: `mean`, and either `variance` or `inv_std`."""
        return self._apply("batch_norm_inference", [x, mean, variance, scale, bias, epsilon, inv_std], {}, dtype)[0]

    def bitwise_and(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """a & b."""
        return self._apply("bitwise_and", [a, b], {}, dtype)[0]

    def bitwise_not(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """x with every bit inverted."""
        return self._apply("bitwise_not", [x], {}, dtype)[0]

    def bitwise_or(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """a | b."""
        return self._apply("bitwise_or", [a, b], {}, dtype)[0]

    def bitwise_xor(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """a ^ b."""
        return self._apply("bitwise_xor", [a, b], {}, dtype)[0]

    def block_dequantize(self, x: Operand, scale: Operand, zero_point: Operand | None = None, *, block: Sequence[Dim], dtype: DType | None = None) -> Tensor:
        """(x - zero_point) * scale, with one of each for each `block` of the last axes."""
        return self._apply("block_dequantize", [x, scale, zero_point], {"block": ("ints", block)}, dtype)[0]

    def block_quantize(self, x: Operand, *, block: Sequence[Dim], rounding: Literal["up", "nearest"] = "up", dtype: DTypes = None) -> tuple[Tensor, ...]:
        """x over one scale for each `block` of its last axes, chosen so that the block fills the range of y's type. Its
        results are y, scale."""
        return self._apply("block_quantize", [x], {"block": ("ints", block), "rounding": ("text", rounding)}, dtype)

    def bn_finalize(self, sum: Operand, square_sum: Operand, count: Operand, scale: Operand | None = None, bias: Operand | None = None, epsilon: Operand | None = None, running_mean: Operand | None = None, running_var: Operand | None = None, momentum: Operand | None = None, *, dtype: DTypes = None, results: int | None = None) -> tuple[Tensor, ...]:
        """From genstats of `count` elements a channel, the pair that makes batch_norm x * eq_scale + eq_bias. Its
        results are eq_scale, eq_bias, mean?, inv_std?, next_mean?, next_var?."""
        return self._apply("bn_finalize", [sum, square_sum, count, scale, bias, epsilon, running_mean, running_var, momentum], {}, dtype, results)

    def broadcast(self, x: Operand, *, shape: Sequence[Dim], dtype: DType | None = None) -> Tensor:
        """x repeated along its missing and unit axes to fill `shape`."""
        return self._apply("broadcast", [x], {"shape": ("ints", shape)}, dtype)[0]

    def call(self, *inputs: Operand, graph: str | None = None, body: Region, dtype: DTypes = None) -> tuple[Tensor, ...]:
        """Computes another graph, which its body holds at the operands' sizes."""
        return self._apply("call", [*inputs], {"graph": ("text", graph), "body": ("region", body)}, dtype)

    def cast(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """x, converted to the written type; a copy if there is none."""
        return self._apply("cast", [x], {}, dtype)[0]

    def ceil(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """x rounded up to a whole number."""
        return self._apply("ceil", [x], {}, dtype)[0]

    def clamp(self, x: Operand, min: Operand | None = None, max: Operand | None = None, *, dtype: DType | None = None) -> Tensor:
        """x raised to `min`, then lowered to `max`. The three broadcast and promote."""
        return self._apply("clamp", [x, min, max], {}, dtype)[0]

    def concat(self, *inputs: Operand, axis: Dim = -1, dtype: DType | None = None) -> Tensor:
        """The inputs joined along `axis`."""
        return self._apply("concat", [*inputs], {"axis": ("int", axis)}, dtype)[0]

    def constant(self, *, shape: Sequence[Dim] = (), values: Data, file: str | None = None, key: str | None = None, dtype: DType | None = None) -> Tensor:
        """One value repeated, or every value in row-major order. `file` and `key` name values in a safetensors file."""
        return self._apply("constant", [], {"shape": ("ints", shape), "values": ("data", values), "file": ("text", file), "key": ("text", key)}, dtype)[0]

    def convolution(self, x: Operand, w: Operand, *, stride: Sequence[Dim] | None = None, padding: Sequence[Dim] | None = None, padding_after: Sequence[Dim] | None = None, dilation: Sequence[Dim] | None = None, groups: Dim = 1, flip: bool = False, precision: Literal["exact", "tf32"] = "exact", dtype: DType | None = None) -> Tensor:
        """x[N,C,..] correlated with w[K,C/groups,..] on 1 to 3 axes, or with `flip` convolved, giving [N,K,..]."""
        return self._apply("convolution", [x, w], {"stride": ("ints", stride), "padding": ("ints", padding), "padding_after": ("ints", padding_after), "dilation": ("ints", dilation), "groups": ("int", groups), "flip": ("flag", flip), "precision": ("text", precision)}, dtype)[0]

    def convolution_backward_data(self, dy: Operand, w: Operand, *, size: Sequence[Dim] | None = None, stride: Sequence[Dim] | None = None, padding: Sequence[Dim] | None = None, padding_after: Sequence[Dim] | None = None, dilation: Sequence[Dim] | None = None, groups: Dim = 1, flip: bool = False, precision: Literal["exact", "tf32"] = "exact", dtype: DType | None = None) -> Tensor:
        """The gradient of convolution for x, whose last axes are `size`: a transposed convolution."""
        return self._apply("convolution_backward_data", [dy, w], {"size": ("ints", size), "stride": ("ints", stride), "padding": ("ints", padding), "padding_after": ("ints", padding_after), "dilation": ("ints", dilation), "groups": ("int", groups), "flip": ("flag", flip), "precision": ("text", precision)}, dtype)[0]

    def convolution_backward_weight(self, dy: Operand, x: Operand, *, window: Sequence[Dim], stride: Sequence[Dim] | None = None, padding: Sequence[Dim] | None = None, padding_after: Sequence[Dim] | None = None, dilation: Sequence[Dim] | None = None, groups: Dim = 1, flip: bool = False, precision: Literal["exact", "tf32"] = "exact", dtype: DType | None = None) -> Tensor:
        """The gradient of convolution for w, whose last axes are `window`."""
        return self._apply("convolution_backward_weight", [dy, x], {"window": ("ints", window), "stride": ("ints", stride), "padding": ("ints", padding), "padding_after": ("ints", padding_after), "dilation": ("ints", dilation), "groups": ("int", groups), "flip": ("flag", flip), "precision": ("text", precision)}, dtype)[0]

    def cos(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """The cosine of x."""
        return self._apply("cos", [x], {}, dtype)[0]

    def custom(self, *inputs: Operand, function: str, code: str, gradients: str | None = None, dtype: DType | None = None) -> Tensor:
        """The CUDA C `function` that `code` defines, on up to six operands. A graph file may give `file` for `code`."""
        return self._apply("custom", [*inputs], {"function": ("text", function), "code": ("text", code), "gradients": ("text", gradients)}, dtype)[0]

    def dbn_weight(self, dy: Operand, x: Operand, mean: Operand, inv_std: Operand, scale: Operand, *, dtype: DTypes = None, results: int | None = None) -> tuple[Tensor, ...]:
        """batch_norm_backward with dx left as dy * eq_scale_dy + x * eq_scale_x + eq_bias. Its results are dscale,
        dbias, eq_scale_dy?, eq_scale_x?, eq_bias?."""
        return self._apply("dbn_weight", [dy, x, mean, inv_std, scale], {}, dtype, results)

    def div(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """a / b; integers divide as reals."""
        return self._apply("div", [a, b], {}, dtype)[0]

    def elu(self, x: Operand, *, alpha: float = 1.0, dtype: DType | None = None) -> Tensor:
        """x above zero, else alpha * expm1(x)."""
        return self._apply("elu", [x], {"alpha": ("real", alpha)}, dtype)[0]

    def elu_backward(self, dy: Operand, x: Operand, *, alpha: float = 1.0, dtype: DType | None = None) -> Tensor:
        """dy times the derivative of elu at x."""
        return self._apply("elu_backward", [dy, x], {"alpha": ("real", alpha)}, dtype)[0]

    def eq(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """a == b."""
        return self._apply("eq", [a, b], {}, dtype)[0]

    def erf(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """The error function of x."""
        return self._apply("erf", [x], {}, dtype)[0]

    def exp(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """e to the x."""
        return self._apply("exp", [x], {}, dtype)[0]

    def exp2(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """2 to the x."""
        return self._apply("exp2", [x], {}, dtype)[0]

    def expm1(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """exp(x) - 1, accurate near zero."""
        return self._apply("expm1", [x], {}, dtype)[0]

    def floor(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """x rounded down to a whole number."""
        return self._apply("floor", [x], {}, dtype)[0]

    def floor_div(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """a / b, rounded down."""
        return self._apply("floor_div", [a, b], {}, dtype)[0]

    def fusion(self, *inputs: Operand, body: Region, dtype: DTypes = None) -> tuple[Tensor, ...]:
        """Computes its body as one unit of work."""
        return self._apply("fusion", [*inputs], {"body": ("region", body)}, dtype)

    def gather(self, x: Operand, indices: Operand, *, axis: Dim = 0, dtype: DType | None = None) -> Tensor:
        """y[.., i, ..] = x[.., indices[.., i, ..], ..] along `axis`. The ranks are equal and the other axes
        broadcast."""
        return self._apply("gather", [x, indices], {"axis": ("int", axis)}, dtype)[0]

    def ge(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """a >= b."""
        return self._apply("ge", [a, b], {}, dtype)[0]

    def gelu(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """x * (1 + erf(x / sqrt(2))) / 2."""
        return self._apply("gelu", [x], {}, dtype)[0]

    def gelu_backward(self, dy: Operand, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """dy times the derivative of gelu at x."""
        return self._apply("gelu_backward", [dy, x], {}, dtype)[0]

    def gelu_tanh(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2."""
        return self._apply("gelu_tanh", [x], {}, dtype)[0]

    def gelu_tanh_backward(self, dy: Operand, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """dy times the derivative of gelu_tanh at x."""
        return self._apply("gelu_tanh_backward", [dy, x], {}, dtype)[0]

    def genstats(self, x: Operand, *, dtype: DTypes = None) -> tuple[Tensor, ...]:
        """The sum and the sum of squares of each channel of [N,C,..]. Its results are sum, square_sum."""
        return self._apply("genstats", [x], {}, dtype)

    @overload
    def group_norm(self, x: Operand, scale: Operand | None = None, bias: Operand | None = None, epsilon: Operand | None = None, *, groups: Dim, dtype: DTypes = None, results: None = None) -> Tensor: ...
    @overload
    def group_norm(self, x: Operand, scale: Operand | None = None, bias: Operand | None = None, epsilon: Operand | None = None, *, groups: Dim, dtype: DTypes = None, results: int) -> tuple[Tensor, ...]: ...
    def group_norm(self, x: Operand, scale: Operand | None = None, bias: Operand | None = None, epsilon: Operand | None = None, *, groups: Dim, dtype: DTypes = None, results: int | None = None) -> Tensor | tuple[Tensor, ...]:
        """Normalizes each of the `groups` runs of channels in each sample of [N,C,..], then scales each channel. Its
        results are y, mean?, inv_std?."""
        tensors = self._apply("group_norm", [x, scale, bias, epsilon], {"groups": ("int", groups)}, dtype, results)
        return tensors[0] if results is None else tensors

    @overload
    def group_norm_backward(self, dy: Operand, x: Operand, mean: Operand, inv_std: Operand, scale: Operand | None = None, *, groups: Dim, dtype: DTypes = None, results: None = None) -> Tensor: ...
    @overload
    def group_norm_backward(self, dy: Operand, x: Operand, mean: Operand, inv_std: Operand, scale: Operand | None = None, *, groups: Dim, dtype: DTypes = None, results: int) -> tuple[Tensor, ...]: ...
    def group_norm_backward(self, dy: Operand, x: Operand, mean: Operand, inv_std: Operand, scale: Operand | None = None, *, groups: Dim, dtype: DTypes = None, results: int | None = None) -> Tensor | tuple[Tensor, ...]:
        """The gradients of group_norm. Its results are dx, dscale?, dbias?."""
        tensors = self._apply("group_norm_backward", [dy, x, mean, inv_std, scale], {"groups": ("int", groups)}, dtype, results)
        return tensors[0] if results is None else tensors

    def grouped_matmul(self, a: Operand, b: Operand, offsets: Operand, a_scale: Operand | None = None, b_scale: Operand | None = None, *, precision: Literal["exact", "tf32"] = "exact", block: Dim = 128, dtype: DType | None = None) -> Tensor:
        """Rows offsets[g] to before offsets[g + 1] of a[M,K] times b[g] of [G,K,N]. If b is [K,N] the groups lie along
        K instead, and give [G,M,N]."""
        return self._apply("grouped_matmul", [a, b, offsets, a_scale, b_scale], {"precision": ("text", precision), "block": ("int", block)}, dtype)[0]

    def gt(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """a > b."""
        return self._apply("gt", [a, b], {}, dtype)[0]

    @overload
    def instance_norm(self, x: Operand, scale: Operand | None = None, bias: Operand | None = None, epsilon: Operand | None = None, *, dtype: DTypes = None, results: None = None) -> Tensor: ...
    @overload
    def instance_norm(self, x: Operand, scale: Operand | None = None, bias: Operand | None = None, epsilon: Operand | None = None, *, dtype: DTypes = None, results: int) -> tuple[Tensor, ...]: ...
    def instance_norm(self, x: Operand, scale: Operand | None = None, bias: Operand | None = None, epsilon: Operand | None = None, *, dtype: DTypes = None, results: int | None = None) -> Tensor | tuple[Tensor, ...]:
        """Normalizes and scales each channel of each sample of [N,C,..]. Its results are y, mean?, inv_std?."""
        tensors = self._apply("instance_norm", [x, scale, bias, epsilon], {}, dtype, results)
        return tensors[0] if results is None else tensors

    @overload
    def instance_norm_backward(self, dy: Operand, x: Operand, mean: Operand, inv_std: Operand, scale: Operand | None = None, *, dtype: DTypes = None, results: None = None) -> Tensor: ...
    @overload
    def instance_norm_backward(self, dy: Operand, x: Operand, mean: Operand, inv_std: Operand, scale: Operand | None = None, *, dtype: DTypes = None, results: int) -> tuple[Tensor, ...]: ...
    def instance_norm_backward(self, dy: Operand, x: Operand, mean: Operand, inv_std: Operand, scale: Operand | None = None, *, dtype: DTypes = None, results: int | None = None) -> Tensor | tuple[Tensor, ...]:
        """The gradients of instance_norm. Its results are dx, dscale?, dbias?."""
        tensors = self._apply("instance_norm_backward", [dy, x, mean, inv_std, scale], {}, dtype, results)
        return tensors[0] if results is None else tensors

    def iota(self, *, shape: Sequence[Dim], axis: Dim = -1, dtype: DType | None = None) -> Tensor:
        """Each element's index along `axis`."""
        return self._apply("iota", [], {"shape": ("ints", shape), "axis": ("int", axis)}, dtype)[0]

    @overload
    def layer_norm(self, x: Operand, scale: Operand | None = None, bias: Operand | None = None, epsilon: Operand | None = None, *, axes: Sequence[Dim] | None = None, dtype: DTypes = None, results: None = None) -> Tensor: ...
    @overload
    def layer_norm(self, x: Operand, scale: Operand | None = None, bias: Operand | None = None, epsilon: Operand | None = None, *, axes: Sequence[Dim] | None = None, dtype: DTypes = None, results: int) -> tuple[Tensor, ...]: ...
    def layer_norm(self, x: Operand, scale: Operand | None = None, bias: Operand | None = None, epsilon: Operand | None = None, *, axes: Sequence[Dim] | None = None, dtype: DTypes = None, results: int | None = None) -> Tensor | tuple[Tensor, ...]:
        """(x - mean) * inv_std * scale + bias, with statistics over `axes`, by default the last. `scale` and `bias`
        broadcast, so a pair for each sample gives adaptive layer norm. Its results are y, mean?, inv_std?."""
        tensors = self._apply("layer_norm", [x, scale, bias, epsilon], {"axes": ("ints", axes)}, dtype, results)
        return tensors[0] if results is None else tensors

    @overload
    def layer_norm_backward(self, dy: Operand, x: Operand, mean: Operand, inv_std: Operand, scale: Operand | None = None, *, axes: Sequence[Dim] | None = None, dtype: DTypes = None, results: None = None) -> Tensor: ...
    @overload
    def layer_norm_backward(self, dy: Operand, x: Operand, mean: Operand, inv_std: Operand, scale: Operand | None = None, *, axes: Sequence[Dim] | None = None, dtype: DTypes = None, results: int) -> tuple[Tensor, ...]: ...
    def layer_norm_backward(self, dy: Operand, x: Operand, mean: Operand, inv_std: Operand, scale: Operand | None = None, *, axes: Sequence[Dim] | None = None, dtype: DTypes = None, results: int | None = None) -> Tensor | tuple[Tensor, ...]:
        """The gradients of layer_norm. Its results are dx, dscale?, dbias?."""
        tensors = self._apply("layer_norm_backward", [dy, x, mean, inv_std, scale], {"axes": ("ints", axes)}, dtype, results)
        return tensors[0] if results is None else tensors

    def le(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """a <= b."""
        return self._apply("le", [a, b], {}, dtype)[0]

    def log(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """The natural logarithm of x."""
        return self._apply("log", [x], {}, dtype)[0]

    def log1p(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """log(1 + x), accurate near zero."""
        return self._apply("log1p", [x], {}, dtype)[0]

    def log2(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """The logarithm of x to base 2."""
        return self._apply("log2", [x], {}, dtype)[0]

    def log_softmax(self, x: Operand, *, axis: Dim = -1, dtype: DType | None = None) -> Tensor:
        """The logarithm of softmax, without underflow."""
        return self._apply("log_softmax", [x], {"axis": ("int", axis)}, dtype)[0]

    def log_softmax_backward(self, dy: Operand, y: Operand, *, axis: Dim = -1, dtype: DType | None = None) -> Tensor:
        """The gradient of log_softmax, from its result y."""
        return self._apply("log_softmax_backward", [dy, y], {"axis": ("int", axis)}, dtype)[0]

    def logical_and(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """Whether neither a nor b is zero."""
        return self._apply("logical_and", [a, b], {}, dtype)[0]

    def logical_not(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """Whether x is zero."""
        return self._apply("logical_not", [x], {}, dtype)[0]

    def logical_or(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """Whether a or b is not zero."""
        return self._apply("logical_or", [a, b], {}, dtype)[0]

    def lt(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """a < b."""
        return self._apply("lt", [a, b], {}, dtype)[0]

    def matmul(self, a: Operand, b: Operand, a_scale: Operand | None = None, b_scale: Operand | None = None, *, precision: Literal["exact", "tf32"] = "exact", block: Dim = 128, dtype: DType | None = None) -> Tensor:
        """[..,M,K] times [..,K,N]. The leading axes broadcast. Scales apply to the sum over each `block` of K."""
        return self._apply("matmul", [a, b, a_scale, b_scale], {"precision": ("text", precision), "block": ("int", block)}, dtype)[0]

    def max(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """The greater of a and b; NaN if either is."""
        return self._apply("max", [a, b], {}, dtype)[0]

    @overload
    def max_pool(self, x: Operand, *, window: Sequence[Dim], stride: Sequence[Dim] | None = None, padding: Sequence[Dim] | None = None, padding_after: Sequence[Dim] | None = None, dilation: Sequence[Dim] | None = None, dtype: DTypes = None, results: None = None) -> Tensor: ...
    @overload
    def max_pool(self, x: Operand, *, window: Sequence[Dim], stride: Sequence[Dim] | None = None, padding: Sequence[Dim] | None = None, padding_after: Sequence[Dim] | None = None, dilation: Sequence[Dim] | None = None, dtype: DTypes = None, results: int) -> tuple[Tensor, ...]: ...
    def max_pool(self, x: Operand, *, window: Sequence[Dim], stride: Sequence[Dim] | None = None, padding: Sequence[Dim] | None = None, padding_after: Sequence[Dim] | None = None, dilation: Sequence[Dim] | None = None, dtype: DTypes = None, results: int | None = None) -> Tensor | tuple[Tensor, ...]:
        """The greatest element of each window on the last axes, and its row-major position among those axes. Its
        results are y, indices?."""
        tensors = self._apply("max_pool", [x], {"window": ("ints", window), "stride": ("ints", stride), "padding": ("ints", padding), "padding_after": ("ints", padding_after), "dilation": ("ints", dilation)}, dtype, results)
        return tensors[0] if results is None else tensors

    def min(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """The lesser of a and b; NaN if either is."""
        return self._apply("min", [a, b], {}, dtype)[0]

    def mod(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """What trunc_div leaves: it has a's sign, as C's fmod."""
        return self._apply("mod", [a, b], {}, dtype)[0]

    def mul(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """a * b."""
        return self._apply("mul", [a, b], {}, dtype)[0]

    def ne(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """a != b."""
        return self._apply("ne", [a, b], {}, dtype)[0]

    def neg(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """-x."""
        return self._apply("neg", [x], {}, dtype)[0]

    def pad(self, x: Operand, value: Operand | None = None, *, before: Sequence[Dim], after: Sequence[Dim], mode: Literal["constant", "edge"] = "constant", dtype: DType | None = None) -> Tensor:
        """x with elements added at both ends of its last axes: the scalar `value` (0 by default), or the edge's."""
        return self._apply("pad", [x, value], {"before": ("ints", before), "after": ("ints", after), "mode": ("text", mode)}, dtype)[0]

    def pow(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """a to the b."""
        return self._apply("pow", [a, b], {}, dtype)[0]

    def random_bernoulli(self, seed: Operand, offset: Operand, probability: Operand, *, shape: Sequence[Dim], dtype: DType | None = None) -> Tensor:
        """True with the given probability."""
        return self._apply("random_bernoulli", [seed, offset, probability], {"shape": ("ints", shape)}, dtype)[0]

    def random_bits(self, seed: Operand, offset: Operand, *, shape: Sequence[Dim], dtype: DType | None = None) -> Tensor:
        """32 bits of Philox 4x32-10 for each element, as i32."""
        return self._apply("random_bits", [seed, offset], {"shape": ("ints", shape)}, dtype)[0]

    def random_normal(self, seed: Operand, offset: Operand, *, shape: Sequence[Dim], dtype: DType | None = None) -> Tensor:
        """Normal numbers of mean 0 and variance 1."""
        return self._apply("random_normal", [seed, offset], {"shape": ("ints", shape)}, dtype)[0]

    def random_uniform(self, seed: Operand, offset: Operand, *, shape: Sequence[Dim], dtype: DType | None = None) -> Tensor:
        """Uniform numbers from 0 to below 1."""
        return self._apply("random_uniform", [seed, offset], {"shape": ("ints", shape)}, dtype)[0]

    def reciprocal(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """1 / x."""
        return self._apply("reciprocal", [x], {}, dtype)[0]

    def reduce_amax(self, x: Operand, *, axes: Sequence[Dim] | None = None, keep_dims: bool = True, dtype: DType | None = None) -> Tensor:
        """The greatest magnitude."""
        return self._apply("reduce_amax", [x], {"axes": ("ints", axes), "keep_dims": ("flag", keep_dims)}, dtype)[0]

    def reduce_max(self, x: Operand, *, axes: Sequence[Dim] | None = None, keep_dims: bool = True, dtype: DType | None = None) -> Tensor:
        """The greatest element."""
        return self._apply("reduce_max", [x], {"axes": ("ints", axes), "keep_dims": ("flag", keep_dims)}, dtype)[0]

    def reduce_mean(self, x: Operand, *, axes: Sequence[Dim] | None = None, keep_dims: bool = True, dtype: DType | None = None) -> Tensor:
        """The mean."""
        return self._apply("reduce_mean", [x], {"axes": ("ints", axes), "keep_dims": ("flag", keep_dims)}, dtype)[0]

    def reduce_min(self, x: Operand, *, axes: Sequence[Dim] | None = None, keep_dims: bool = True, dtype: DType | None = None) -> Tensor:
        """The least element."""
        return self._apply("reduce_min", [x], {"axes": ("ints", axes), "keep_dims": ("flag", keep_dims)}, dtype)[0]

    def reduce_norm1(self, x: Operand, *, axes: Sequence[Dim] | None = None, keep_dims: bool = True, dtype: DType | None = None) -> Tensor:
        """The sum of the magnitudes."""
        return self._apply("reduce_norm1", [x], {"axes": ("ints", axes), "keep_dims": ("flag", keep_dims)}, dtype)[0]

    def reduce_norm2(self, x: Operand, *, axes: Sequence[Dim] | None = None, keep_dims: bool = True, dtype: DType | None = None) -> Tensor:
        """The square root of the sum of the squares."""
        return self._apply("reduce_norm2", [x], {"axes": ("ints", axes), "keep_dims": ("flag", keep_dims)}, dtype)[0]

    def reduce_prod(self, x: Operand, *, axes: Sequence[Dim] | None = None, keep_dims: bool = True, dtype: DType | None = None) -> Tensor:
        """The product."""
        return self._apply("reduce_prod", [x], {"axes": ("ints", axes), "keep_dims": ("flag", keep_dims)}, dtype)[0]

    def reduce_prod_nonzero(self, x: Operand, *, axes: Sequence[Dim] | None = None, keep_dims: bool = True, dtype: DType | None = None) -> Tensor:
        """The product of the elements that are not zero."""
        return self._apply("reduce_prod_nonzero", [x], {"axes": ("ints", axes), "keep_dims": ("flag", keep_dims)}, dtype)[0]

    def reduce_sum(self, x: Operand, *, axes: Sequence[Dim] | None = None, keep_dims: bool = True, dtype: DType | None = None) -> Tensor:
        """The sum."""
        return self._apply("reduce_sum", [x], {"axes": ("ints", axes), "keep_dims": ("flag", keep_dims)}, dtype)[0]

    def reduce_variance(self, x: Operand, *, axes: Sequence[Dim] | None = None, keep_dims: bool = True, dtype: DType | None = None) -> Tensor:
        """The mean squared distance from the mean."""
        return self._apply("reduce_variance", [x], {"axes": ("ints", axes), "keep_dims": ("flag", keep_dims)}, dtype)[0]

    def relu(self, x: Operand, *, lower: float = 0.0, upper: float = inf, slope: float = 0.0, dtype: DType | None = None) -> Tensor:
        """x clipped to `lower` and `upper`; with a slope, lower + slope * (x - lower) below `lower`."""
        return self._apply("relu", [x], {"lower": ("real", lower), "upper": ("real", upper), "slope": ("real", slope)}, dtype)[0]

    def relu_backward(self, dy: Operand, x: Operand, *, lower: float = 0.0, upper: float = inf, slope: float = 0.0, dtype: DType | None = None) -> Tensor:
        """slope * dy (0 without a slope) where x <= lower, 0 where x >= upper and `upper` is finite, else dy."""
        return self._apply("relu_backward", [dy, x], {"lower": ("real", lower), "upper": ("real", upper), "slope": ("real", slope)}, dtype)[0]

    def remainder(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """What floor_div leaves: it has b's sign, as Python's %."""
        return self._apply("remainder", [a, b], {}, dtype)[0]

    def resample(self, x: Operand, *, size: Sequence[Dim], mode: Literal["nearest", "nearest_exact", "linear", "linear_asymmetric"] = "nearest", align_corners: bool = False, dtype: DType | None = None) -> Tensor:
        """x with its last axes stretched to `size`. On two axes `linear` is bilinear, and on three trilinear."""
        return self._apply("resample", [x], {"size": ("ints", size), "mode": ("text", mode), "align_corners": ("flag", align_corners)}, dtype)[0]

    def reshape(self, x: Operand, *, shape: Sequence[Dim], dtype: DType | None = None) -> Tensor:
        """The same elements in row-major order under `shape`, in which one -1 stands for what is left."""
        return self._apply("reshape", [x], {"shape": ("ints", shape)}, dtype)[0]

    def reverse(self, x: Operand, *, axes: Sequence[Dim], dtype: DType | None = None) -> Tensor:
        """x with the order along `axes` reversed."""
        return self._apply("reverse", [x], {"axes": ("ints", axes)}, dtype)[0]

    @overload
    def rms_norm(self, x: Operand, scale: Operand | None = None, bias: Operand | None = None, epsilon: Operand | None = None, *, axes: Sequence[Dim] | None = None, dtype: DTypes = None, results: None = None) -> Tensor: ...
    @overload
    def rms_norm(self, x: Operand, scale: Operand | None = None, bias: Operand | None = None, epsilon: Operand | None = None, *, axes: Sequence[Dim] | None = None, dtype: DTypes = None, results: int) -> tuple[Tensor, ...]: ...
    def rms_norm(self, x: Operand, scale: Operand | None = None, bias: Operand | None = None, epsilon: Operand | None = None, *, axes: Sequence[Dim] | None = None, dtype: DTypes = None, results: int | None = None) -> Tensor | tuple[Tensor, ...]:
        """layer_norm about zero instead of the mean. Its results are y, inv_std?."""
        tensors = self._apply("rms_norm", [x, scale, bias, epsilon], {"axes": ("ints", axes)}, dtype, results)
        return tensors[0] if results is None else tensors

    @overload
    def rms_norm_backward(self, dy: Operand, x: Operand, inv_std: Operand, scale: Operand | None = None, *, axes: Sequence[Dim] | None = None, dtype: DTypes = None, results: None = None) -> Tensor: ...
    @overload
    def rms_norm_backward(self, dy: Operand, x: Operand, inv_std: Operand, scale: Operand | None = None, *, axes: Sequence[Dim] | None = None, dtype: DTypes = None, results: int) -> tuple[Tensor, ...]: ...
    def rms_norm_backward(self, dy: Operand, x: Operand, inv_std: Operand, scale: Operand | None = None, *, axes: Sequence[Dim] | None = None, dtype: DTypes = None, results: int | None = None) -> Tensor | tuple[Tensor, ...]:
        """The gradients of rms_norm. Its results are dx, dscale?, dbias?."""
        tensors = self._apply("rms_norm_backward", [dy, x, inv_std, scale], {"axes": ("ints", axes)}, dtype, results)
        return tensors[0] if results is None else tensors

    def rope(self, x: Operand, cos: Operand, sin: Operand, *, pairs: Literal["halves", "adjacent"] = "halves", start: Dim = 0, dtype: DType | None = None) -> Tensor:
        """Rotates pairs of elements of the last axis from `start` on, one pair for each column of the tables."""
        return self._apply("rope", [x, cos, sin], {"pairs": ("text", pairs), "start": ("int", start)}, dtype)[0]

    def rope_backward(self, dy: Operand, cos: Operand, sin: Operand, *, pairs: Literal["halves", "adjacent"] = "halves", start: Dim = 0, dtype: DType | None = None) -> Tensor:
        """The gradient of rope, which is the opposite rotation."""
        return self._apply("rope_backward", [dy, cos, sin], {"pairs": ("text", pairs), "start": ("int", start)}, dtype)[0]

    def round(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """x rounded to the nearest whole number, ties to even."""
        return self._apply("round", [x], {}, dtype)[0]

    def rsqrt(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """1 / sqrt(x)."""
        return self._apply("rsqrt", [x], {}, dtype)[0]

    def scan(self, x: Operand, *, axis: Dim = -1, mode: Literal["sum", "prod", "min", "max"] = "sum", exclusive: bool = False, reverse: bool = False, dtype: DType | None = None) -> Tensor:
        """The running reduction along `axis`; `exclusive` leaves each element out of its own result."""
        return self._apply("scan", [x], {"axis": ("int", axis), "mode": ("text", mode), "exclusive": ("flag", exclusive), "reverse": ("flag", reverse)}, dtype)[0]

    def scatter(self, x: Operand, indices: Operand, updates: Operand, *, axis: Dim = 0, mode: Literal["set", "add"] = "set", dtype: DType | None = None) -> Tensor:
        """x with updates[.., i, ..] written or added at [.., indices[.., i, ..], ..] along `axis`. `indices` broadcasts
        to `updates`, whose other axes are x's."""
        return self._apply("scatter", [x, indices, updates], {"axis": ("int", axis), "mode": ("text", mode)}, dtype)[0]

    def segment_broadcast(self, x: Operand, offsets: Operand, *, rows: Dim, dtype: DType | None = None) -> Tensor:
        """Rows offsets[s] to before offsets[s + 1] of y are row s of x. Of y's `rows`, those in no segment are 0."""
        return self._apply("segment_broadcast", [x, offsets], {"rows": ("int", rows)}, dtype)[0]

    def segment_reduce(self, x: Operand, offsets: Operand, *, mode: Literal["sum", "mean", "min", "max"] = "sum", dtype: DType | None = None) -> Tensor:
        """Row s of y reduces rows offsets[s] to before offsets[s + 1] of x. An empty segment gives 0."""
        return self._apply("segment_reduce", [x, offsets], {"mode": ("text", mode)}, dtype)[0]

    def select(self, condition: Operand, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """a where the condition is not zero, else b."""
        return self._apply("select", [condition, a, b], {}, dtype)[0]

    def shift_left(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """a << b; 0 if b is outside 0..63."""
        return self._apply("shift_left", [a, b], {}, dtype)[0]

    def shift_right(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """a >> b, keeping the sign; only the sign if b is outside 0..63."""
        return self._apply("shift_right", [a, b], {}, dtype)[0]

    def sigmoid(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """1 / (1 + exp(-x))."""
        return self._apply("sigmoid", [x], {}, dtype)[0]

    def sigmoid_backward(self, dy: Operand, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """dy times the derivative of sigmoid at x."""
        return self._apply("sigmoid_backward", [dy, x], {}, dtype)[0]

    def sign(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """-1, 0 or 1 by the sign of x."""
        return self._apply("sign", [x], {}, dtype)[0]

    def silu(self, x: Operand, *, beta: float = 1.0, dtype: DType | None = None) -> Tensor:
        """x * sigmoid(beta * x), also called swish."""
        return self._apply("silu", [x], {"beta": ("real", beta)}, dtype)[0]

    def silu_backward(self, dy: Operand, x: Operand, *, beta: float = 1.0, dtype: DType | None = None) -> Tensor:
        """dy times the derivative of silu at x."""
        return self._apply("silu_backward", [dy, x], {"beta": ("real", beta)}, dtype)[0]

    def sin(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """The sine of x."""
        return self._apply("sin", [x], {}, dtype)[0]

    def size_value(self, *, size: Dim, dtype: DType | None = None) -> Tensor:
        """A size expression as an i64 scalar."""
        return self._apply("size_value", [], {"size": ("int", size)}, dtype)[0]

    def slice(self, x: Operand, *, axis: Dim = -1, start: Dim = 0, stop: Dim | None = None, step: Dim = 1, dtype: DType | None = None) -> Tensor:
        """Every `step`th element along `axis` from `start` to before `stop`. Negative bounds count from the end."""
        return self._apply("slice", [x], {"axis": ("int", axis), "start": ("int", start), "stop": ("int", stop), "step": ("int", step)}, dtype)[0]

    def softmax(self, x: Operand, *, axis: Dim = -1, dtype: DType | None = None) -> Tensor:
        """exp(x) over its sum along `axis`, without overflow."""
        return self._apply("softmax", [x], {"axis": ("int", axis)}, dtype)[0]

    def softmax_backward(self, dy: Operand, y: Operand, *, axis: Dim = -1, dtype: DType | None = None) -> Tensor:
        """The gradient of softmax, from its result y."""
        return self._apply("softmax_backward", [dy, y], {"axis": ("int", axis)}, dtype)[0]

    def softplus(self, x: Operand, *, beta: float = 1.0, dtype: DType | None = None) -> Tensor:
        """log(1 + exp(beta * x)) / beta, without overflow."""
        return self._apply("softplus", [x], {"beta": ("real", beta)}, dtype)[0]

    def softplus_backward(self, dy: Operand, x: Operand, *, beta: float = 1.0, dtype: DType | None = None) -> Tensor:
        """dy times the derivative of softplus at x."""
        return self._apply("softplus_backward", [dy, x], {"beta": ("real", beta)}, dtype)[0]

    def sqrt(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """The square root of x."""
        return self._apply("sqrt", [x], {}, dtype)[0]

    def sub(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """a - b."""
        return self._apply("sub", [a, b], {}, dtype)[0]

    def take(self, x: Operand, indices: Operand, *, axis: Dim = 0, dtype: DType | None = None) -> Tensor:
        """The slices of x at `indices`, whose axes replace `axis`: an embedding, or index_select."""
        return self._apply("take", [x, indices], {"axis": ("int", axis)}, dtype)[0]

    def tan(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """The tangent of x."""
        return self._apply("tan", [x], {}, dtype)[0]

    def tanh(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """The hyperbolic tangent of x."""
        return self._apply("tanh", [x], {}, dtype)[0]

    def tanh_backward(self, dy: Operand, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """dy times the derivative of tanh at x."""
        return self._apply("tanh_backward", [dy, x], {}, dtype)[0]

    @overload
    def top_k(self, x: Operand, *, k: Dim, axis: Dim = -1, largest: bool = True, dtype: DTypes = None, results: None = None) -> Tensor: ...
    @overload
    def top_k(self, x: Operand, *, k: Dim, axis: Dim = -1, largest: bool = True, dtype: DTypes = None, results: int) -> tuple[Tensor, ...]: ...
    def top_k(self, x: Operand, *, k: Dim, axis: Dim = -1, largest: bool = True, dtype: DTypes = None, results: int | None = None) -> Tensor | tuple[Tensor, ...]:
        """The k greatest (or least) elements along `axis` in order, and their indices. Ties go to the lowest index. Its
        results are values, indices?."""
        tensors = self._apply("top_k", [x], {"k": ("int", k), "axis": ("int", axis), "largest": ("flag", largest)}, dtype, results)
        return tensors[0] if results is None else tensors

    def transpose(self, x: Operand, *, order: Sequence[Dim] | None = None, dtype: DType | None = None) -> Tensor:
        """Axis i of y is axis order[i] of x. Without `order`, the last two axes swap."""
        return self._apply("transpose", [x], {"order": ("ints", order)}, dtype)[0]

    def trunc(self, x: Operand, *, dtype: DType | None = None) -> Tensor:
        """x rounded toward zero to a whole number."""
        return self._apply("trunc", [x], {}, dtype)[0]

    def trunc_div(self, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
        """a / b, rounded toward zero."""
        return self._apply("trunc_div", [a, b], {}, dtype)[0]
