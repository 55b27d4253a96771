"""Where the tests of the PyTorch bridge run: on the GPU of FW_TEST_DEVICE, or else on the CPU."""

import copy
import os

import pytest

torch = pytest.importorskip("torch")

from fusewright.torch import backend  # noqa: E402

DEVICE = torch.device(name if (name := os.environ.get("FW_TEST_DEVICE", "")).startswith("cuda") else "cpu")
torch.backends.cudnn.allow_tf32 = False


def normal(*shape, dtype=None):
    return torch.randn(shape, dtype=dtype, device=DEVICE, requires_grad=True)


def compile_anew(function, dynamic=None, **options):
    torch.compiler.reset()
    return torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic, options=options or None)


def with_gradients(function, *inputs):
    outputs = function(*inputs)
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
    parameters = function.parameters() if isinstance(function, torch.nn.Module) else []
    sources = [x for x in (*inputs, *parameters) if isinstance(x, torch.Tensor) and x.requires_grad]
    weighted = [
        (y * torch.arange(y.numel(), device=y.device).view(y.shape).cos()).sum() for y in outputs if y.requires_grad
    ]
    return outputs + list(torch.autograd.grad(sum(weighted), sources, materialize_grads=True) if weighted else [])


def assert_agrees(function, *inputs, tolerance=1e-4, **options):
    """In the outputs, the gradients and the buffers."""
    twin = copy.deepcopy(function.to(DEVICE)) if isinstance(function, torch.nn.Module) else function
    got = with_gradients(compile_anew(twin, **options), *inputs)
    torch.testing.assert_close(got, with_gradients(function, *inputs), atol=tolerance, rtol=tolerance)
    if twin is not function:
        torch.testing.assert_close(twin.state_dict(), function.state_dict())
