"""Records what PyTorch's autograd gives, for gradient_values_test.c. Run it from the repository's root."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

VALUES = Path("tests/gradient/values")
HEADER = f"# Made by tests/gradient/record.py with PyTorch {torch.__version__.split('+')[0]}.\n"


def line(name: str, values: Tensor) -> str:
    return f"{name} = {' '.join(f'{value:.12g}' for value in values.flatten().tolist())}\n"


# Kinks and ties: each call is differentiated on these a and b, with a gradient of 1, 2, 3, .. for its result.
A = [[0, 2, 2, -1], [0, 0, 3, -3], [1, 0, 1, 6], [0, 0, 0, 0]]
B = [[0, 2, 1, 1], [2, 1, 3, 0], [0, 3, 1, 2], [1, 0, 2, 1]]
KINKS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "abs(a)": lambda a, _: a.abs(),
    "relu(a)": lambda a, _: a.relu(),
    "relu(a, upper=6)": lambda a, _: functional.relu6(a),
    "relu(a, slope=0.25)": lambda a, _: functional.leaky_relu(a, 0.25),
    "elu(a, alpha=0.5)": lambda a, _: functional.elu(a, 0.5),
    "sqrt(b)": lambda _, b: b.sqrt(),
    "max(a, b)": torch.maximum,
    "min(a, b)": torch.minimum,
    "pow(b, a)": lambda a, b: b**a,
    "pow(a, 0)": lambda a, _: a**0,
    "clamp(a, 0, 2)": lambda a, _: a.clamp(0, 2),
    "clamp(a, b, 2)": lambda a, b: a.clamp(b, torch.tensor(2.0)),
    "clamp(a, 1, b)": lambda a, b: a.clamp(torch.tensor(1.0), b),
    "reduce_max(a, axes=[1])": lambda a, _: a.amax(1),
    "reduce_min(a, axes=[1])": lambda a, _: a.amin(1),
    "reduce_amax(a, axes=[1])": lambda a, _: a.abs().amax(1),
    "reduce_norm1(a, axes=[1])": lambda a, _: a.norm(1, 1),
    "reduce_norm2(a, axes=[1])": lambda a, _: a.norm(2, 1),
    "reduce_prod(a, axes=[1])": lambda a, _: a.prod(1),
    "scan(a, mode=prod)": lambda a, _: a.cumprod(1),
    "scan(b, mode=prod, reverse=true)": lambda _, b: b.flip(1).cumprod(1).flip(1),
    "scan(a, mode=max)": lambda a, _: a.cummax(1).values,
    "scan(a, mode=min)": lambda a, _: a.cummin(1).values,
    "max_pool(a, window=[2,2], stride=[1,1])": lambda a, _: functional.max_pool2d(a[None], 2, 1),
}


def record_kinks() -> str:
    a, b = (torch.tensor(rows, dtype=torch.float64, requires_grad=True) for rows in (A, B))
    text = HEADER + line("a", a) + line("b", b)
    for call, function in KINKS.items():
        y = function(a, b)
        dy = torch.arange(1.0, y.numel() + 1).reshape(y.shape)
        da, db = torch.autograd.grad(y, (a, b), dy, materialize_grads=True)
        text += f"\ny = {call}\n" + line("d_a", da) + line("d_b", db)
    return text


# docs/examples/transformer_layer.fwg. Each input has its dims and what its noise is divided by.
BATCH, LENGTH, PROJECTIONS = 2, 19, 6
INPUTS = {
    "x": ((BATCH, LENGTH, 256), 64),
    "attention_gain": ((256,), 64),
    "wq": ((256, 256), 1024),
    "wk": ((256, 128), 1024),
    "wv": ((256, 128), 1024),
    "wo": ((256, 256), 1024),
    "mlp_gain": ((256,), 64),
    "w_gate": ((256, 512), 1024),
    "w_up": ((256, 512), 1024),
    "w_down": ((512, 256), 2048),
    "cos": ((LENGTH, 32), 128),
    "sin": ((LENGTH, 32), 128),
    "d_y": ((BATCH, LENGTH, 256), 64),
}


def noise(stream: int, dims: tuple[int, ...]) -> Tensor:
    """Integers from -127 to 127, which bf16 holds. The test has the same function."""
    bits = (torch.arange(torch.Size(dims).numel()) + stream * 1000003) % 2**31
    for _ in range(3):
        bits = (bits ^ bits >> 15) * 1103515245 % 2**31
    return ((bits >> 8) % 255 - 127).double().reshape(dims)


def layer(t: dict[str, Tensor]) -> Tensor:
    def heads(flat: Tensor) -> Tensor:
        return flat.unflatten(-1, (-1, 64)).transpose(1, 2)

    def rope(x: Tensor) -> Tensor:
        a, b = x.chunk(2, -1)
        return torch.cat((a * t["cos"] - b * t["sin"], b * t["cos"] + a * t["sin"]), -1).to(x.dtype)

    normed = functional.rms_norm(t["x"], (256,), t["attention_gain"], 1e-6)
    q = rope(heads(normed @ t["wq"]))
    k = rope(heads(normed @ t["wk"])).repeat_interleave(2, 1)
    v = heads(normed @ t["wv"]).repeat_interleave(2, 1)
    scores = 5 * torch.tanh(q @ k.mT / 8 / 5)
    weights = scores.masked_fill(torch.ones(LENGTH, LENGTH).triu(1).bool(), -torch.inf).softmax(-1)
    h = t["x"] + (weights @ v).transpose(1, 2).flatten(2) @ t["wo"]
    normed = functional.rms_norm(h, (256,), t["mlp_gain"], 1e-6)
    return h + (functional.silu(normed @ t["w_gate"]) * (normed @ t["w_up"])) @ t["w_down"]


def layer_gradients(dtype: torch.dtype) -> dict[str, Tensor]:
    tensors = {}
    for stream, (name, (dims, divisor)) in enumerate(INPUTS.items()):
        own = torch.promote_types(dtype, torch.float32) if name in ("cos", "sin") else dtype
        tensors[name] = (noise(stream, dims) / divisor).to(own).requires_grad_()
    dy = tensors.pop("d_y")
    return dict(zip(tensors, torch.autograd.grad(layer(tensors), list(tensors.values()), dy), strict=True))


def record_layer() -> str:
    text = HEADER + "# An input's divisor; a gradient's products with noise in float64, and its error in bfloat16.\n"
    text += "".join(f"{name} = {divisor}\n" for name, (_, divisor) in INPUTS.items())
    rounded = layer_gradients(torch.bfloat16)
    for name, exact in layer_gradients(torch.float64).items():
        products = [(exact * noise(100 + i, exact.shape)).sum() for i in range(PROJECTIONS)]
        text += line(f"d_{name}", torch.stack([*products, (rounded[name] - exact).norm() / exact.norm()]))
    return text


if __name__ == "__main__":
    (VALUES / "kinks.txt").write_text(record_kinks())
    (VALUES / "transformer_layer.txt").write_text(record_layer())
