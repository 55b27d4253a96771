"""The decorator."""

import numpy as np
import pytest

import fusewright as fw

X = np.arange(120, dtype="f").reshape(4, 5, 6)


def test_a_plan_is_made_for_each_kind_of_call_and_then_kept():
    @fw.jit(device="emulator")
    def scaled(g, x, factor=1):
        return x * factor

    integers = X.astype("i")
    calls = [(X, 2), (X, 3), (X[1:], 3), (X.T, 3), (X[::2, 1:, 1:], 3), (integers, 2), (integers, 2.0), (X[:0], 1)]
    for x, factor in calls * 2:
        np.testing.assert_array_equal(scaled(x, factor=factor), x * factor)
    assert len(scaled.programs) == len(calls)
    assert scaled(integers, 2.0).dtype == "f" and scaled(integers, 2).dtype == "i"


def test_named_axes_share_a_plan_in_any_layout():
    @fw.jit(named={"x": {0: fw.Named("B", 64), 1: fw.Named("T", 64)}})
    def mean(g, x):
        return [g.reduce_sum(x, axes=[1], keep_dims=False) / x.shape[1]]

    for batch, length in (2, 3), (4, 5), (3, 2):
        x = np.ascontiguousarray(X[:batch, :length])[:, :, :4]
        np.testing.assert_allclose(mean(x)[0], x.mean(1), rtol=1e-6)
    assert len(mean.programs) == 1
    assert "strides[6*B*T" not in str(mean.graph(x)) and "6*T,6,1]" in str(mean.graph(x))
    with pytest.raises(fw.InvalidError, match="T"):
        mean(np.zeros((2, 65, 4), "f"))


def test_mistakes_are_named():
    with pytest.raises(fw.InvalidError, match="no parameter y"):
        fw.jit(named={"y": {}})(lambda g, x: x)
    with pytest.raises(fw.InvalidError, match="an argument of its own"):
        fw.jit(lambda g, xs: xs[0])([X])
    with pytest.raises(fw.InvalidError, match="returns a int"):
        fw.jit(lambda g, x: 1)(X)
