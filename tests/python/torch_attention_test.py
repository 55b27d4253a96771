"""The stand-in for scaled_dot_product_attention."""

from functools import partial

import pytest
from torch_support import DEVICE, assert_agrees, normal, torch, with_gradients

from fusewright.torch import attention, scaled_dot_product_attention

pytorchs = torch.nn.functional.scaled_dot_product_attention

# The dims of q, k and v, perhaps those of a bias, and the other arguments.
CASES = {
    "plain": ([(2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 4)], {}),
    "causal": ([(2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 8)], {"is_causal": True, "scale": 0.3}),
    "grouped": ([(1, 4, 5, 8), (1, 2, 5, 8), (1, 2, 5, 8)], {"enable_gqa": True}),
    "two_axes": ([(5, 8), (7, 8), (7, 8)], {}),
    "broadcast": ([(2, 3, 1, 5, 8), (3, 2, 7, 8), (1, 7, 8)], {}),
    "bias": ([(2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 8), (3, 1, 7)], {}),
    "head_size_1024": ([(1, 2, 5, 1024)] * 3, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_pytorchs(name):
    shapes, settings = CASES[name]
    inputs = [normal(*shape) for shape in shapes]
    got, expected = (with_gradients(partial(f, **settings), *inputs) for f in (scaled_dot_product_attention, pytorchs))
    torch.testing.assert_close(got, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("size", [64, 320, 1024])
def test_it_is_right_in_bf16_on_a_gpu(gpu, size):
    inputs = [normal(2, 4, 300, size, dtype=torch.bfloat16) for _ in range(3)]
    got = with_gradients(partial(scaled_dot_product_attention, is_causal=True), *inputs)
    expected = with_gradients(partial(pytorchs, is_causal=True), *(x.detach().float().requires_grad_() for x in inputs))
    assert max((a - b).norm() / b.norm() for a, b in zip(got, expected, strict=True)) < 8e-3


def test_a_row_that_sees_no_key_gives_zeros():
    q, mask = normal(1, 1, 4, 8), torch.ones(4, 4, dtype=torch.bool, device=DEVICE).tril(-1)
    o, dq = with_gradients(lambda q: scaled_dot_product_attention(q, q, q, mask), q)
    assert not o[0, 0, 0].any() and dq.isfinite().all()


def test_lengths_share_a_plan_even_in_a_packed_projection():
    before = len(attention._run_forward.programs)
    for batch, length in (2, 5), (3, 9):
        q, k, v = normal(batch, length, 3, 2, 12).permute(2, 0, 3, 1, 4)
        torch.testing.assert_close(scaled_dot_product_attention(q, k, v), pytorchs(q, k, v), atol=1e-4, rtol=1e-4)
    assert len(attention._run_forward.programs) == before + 1


def test_gradients_get_a_plan_of_their_own_when_they_must_repeat():
    programs = attention._backward_by_determinism[True].programs
    before = len(programs)
    torch.use_deterministic_algorithms(True)
    try:
        with_gradients(lambda q: scaled_dot_product_attention(q, q, q), normal(1, 5, 4, 8))
    finally:
        torch.use_deterministic_algorithms(False)
    assert len(programs) == before + 1


def test_the_result_lies_in_memory_as_the_query_does():
    q = normal(2, 5, 3, 8).transpose(1, 2)
    assert scaled_dot_product_attention(q, q, q).stride() == q.stride()


def test_a_causal_bias_is_a_mask():
    q, k, mask = normal(1, 2, 4, 8), normal(1, 2, 6, 8), torch.nn.attention.bias.causal_lower_right(4, 6)
    expected = pytorchs(q, k, k, torch.ones(4, 6, dtype=torch.bool, device=DEVICE).tril(2))
    torch.testing.assert_close(scaled_dot_product_attention(q, k, k, mask), expected, atol=1e-4, rtol=1e-4)


def test_transforms_of_torch_func_are_compiled():
    assert_agrees(torch.func.grad(lambda q: pytorchs(q, q, q).square().sum()), normal(1, 2, 5, 8).detach())


def test_dropout_drops_the_same_weights_backward():
    q, v = normal(1, 1, 64, 8), torch.eye(64, device=DEVICE)[None, None].requires_grad_()
    weights = scaled_dot_product_attention(q, q, v, dropout_p=0.5)
    assert 0.45 < (weights == 0).float().mean() < 0.55
    torch.testing.assert_close(torch.autograd.grad(weights, v, v.detach())[0], weights.mT)


def test_under_compile_both_functions_join_the_graph():
    def function(q, bias):
        return pytorchs(q, q, q, bias).transpose(1, 2).flatten(2) + scaled_dot_product_attention(q, q, q).sum()

    assert_agrees(function, normal(2, 2, 5, 8), normal(5, 5), tolerance=5e-4, device="emulator")
