"""python op_database.py [PATTERN] [SAMPLES]: runs PyTorch's own samples of each op, forward and backward.

It lists the ops that are refused, and exits with 1 if one that is taken gives a wrong result or fails. It needs the
package expecttest, and takes some minutes, so it is no part of the usual tests.
"""

import re
import sys
import warnings
from collections import Counter
from functools import partial

import torch
from functorch.compile import aot_function
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import fusewright as fw
from fusewright.torch.compiled import Compiled
from fusewright.torch.decompositions import decompositions

# Their results are random, or are not defined.
UNCOMPARABLE = re.compile(r"rand|empty|dropout|normal$|uniform|bernoulli|cauchy|exponential|geometric|rrelu|resize_")
MULTI_HEAD_DROPOUT = 9


class UntraceableError(Exception):
    pass


def with_gradients(function, tensors):
    inputs = [x.detach().clone().requires_grad_(x.requires_grad) for x in tensors]
    outputs = [y for y in pytree.tree_leaves(function(*inputs)) if isinstance(y, torch.Tensor)]
    weighted = [(y * torch.arange(1, y.numel() + 1).view(y.shape).cos()).sum() for y in outputs if y.requires_grad]
    sources = [x for x in inputs if x.requires_grad]
    gradients = torch.autograd.grad(sum(weighted), sources, materialize_grads=True) if weighted else []
    return [*outputs, *gradients]


def check_sample(op, sample):
    leaves, structure = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
    reached = []

    def function(*tensors):
        rest = iter(tensors)
        args, kwargs = structure.unflatten([next(rest) if isinstance(x, torch.Tensor) else x for x in leaves])
        return op.op(*args, **kwargs)

    def compiler(name, module, _):
        reached.append(name)
        return Compiled(name, module, {})

    tensors = [x for x in leaves if isinstance(x, torch.Tensor)]
    compiled = aot_function(function, partial(compiler, "f"), partial(compiler, "b"), decompositions=decompositions())
    try:
        expected = with_gradients(function, tensors)
        got = with_gradients(compiled, tensors)
    except Exception:
        if reached:
            raise
        raise UntraceableError from None
    torch.testing.assert_close(got, expected, equal_nan=True, atol=2e-4, rtol=2e-4)


def drops_out(op, sample):
    is_multi_head = op.name.endswith("multi_head_attention_forward")
    return sample.args[MULTI_HEAD_DROPOUT] if is_multi_head else sample.kwargs.get("dropout_p")


def check_op(op, count):
    dtype = next((each for each in (torch.float32, torch.int64) if op.supports_dtype(each, "cpu")), None)
    wants_gradients = dtype is torch.float32 and dtype in op.supported_backward_dtypes("cpu")
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=wants_gradients)) if dtype else []
    outcome = "untraceable", ""
    samples = [sample for sample in samples if not drops_out(op, sample)]
    for sample in samples[:: max(len(samples) // count, 1)]:
        try:
            check_sample(op, sample)
            outcome = "agrees", ""
        except UntraceableError:
            continue
        except fw.UnsupportedError as error:
            return "refused", str(error)
        except Exception as error:
            return "FAILS", f"{type(error).__name__}: {error} on {sample.summary()}"
    return outcome


def main(pattern="", count="6"):
    warnings.simplefilter("ignore")
    totals = Counter()
    for op in op_db:
        if re.search(pattern, op.full_name) and not UNCOMPARABLE.search(op.name):
            outcome, reason = check_op(op, int(count))
            totals[outcome] += 1
            if reason:
                print(f"{outcome} {op.full_name}: {' '.join(reason.split())[:500]}", flush=True)
    print(dict(totals))
    return int(totals["FAILS"] > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
