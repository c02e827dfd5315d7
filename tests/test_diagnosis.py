"""Each pattern is named where it is planted, and nothing is named where there is only noise."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opdiff.core import dtypes
from opdiff.core.exact import Exact
from opdiff.core.tolerance import Tolerance
from opdiff.diagnosis import reading, shrinking
from opdiff.judge.judgement import compare
from opdiff.judge.outputs import Context

X = np.random.default_rng(0).standard_normal((6, 35)).astype("float32")
Y = 3 * np.tanh(X.astype("float64")) + X


def causes(got, exact=Y, x=X, dtype="float32"):
    def tolerance_for(_):
        return Tolerance(0, 1.2e-7, 1.9e-6, "test")

    outputs, expected = [dtypes.cast(got, dtype)], [Exact(exact, np.abs(np.nan_to_num(exact)), dtype=dtype)]
    context = Context(dtype, tolerance_for, attributes={"axis": -1})
    (comparison,) = compare(outputs, expected, context)
    return " | ".join(reading.of_an_output(*outputs, *expected, comparison, context, x).causes)


@pytest.mark.parametrize(
    ("got", "cause"),
    [
        (Y[:, :30], "truncated: it is the part [:, 0:30]"),
        (Y[:, 1:-1], "cut at its borders"),
        (np.pad(Y, ((0, 0), (0, 5))), "padded: its part [:, 0:35]"),
        (Y.T, "transposed: the values are right, with the axes in the order (1, 0)"),
        (Y.T.reshape(Y.shape), "transposed"),
        (Y.ravel(), "only the shape differs"),
        (Y[::-1], "reversed along axis 0"),
        (np.roll(Y, 1, 1), "moved by 1 along axis 1"),
        (Y[[2, 0, 1, 5, 3, 4]], "permuted"),
        (Y * 0.125, "times 0.125"),
        (Y + 0.5, "off by a constant +0.5"),
        (np.where(np.arange(35) >= 32, 0, Y), "the last 3 of each row, past a multiple of 4"),
        (np.where(np.abs(X) > 1, Y + X**2, Y), "only where the input's magnitude is about 1"),
        (np.where(X < 0, Y**2, Y), "only where the input is negative"),
        (Y.clip(-2, 2), "saturates at -2 and 2"),
        (Y.astype("float16"), "narrowed to float16"),
        (dtypes.cast(Y * 1.004, "bfloat16"), "computed in bfloat16"),
        (X, "the input, unchanged"),
        (0 * Y, "every value of the output is"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_planted_patterns_are_named_and_nothing_else(got, cause):
    found = causes(got)
    assert cause in found
    assert "|" not in found


def test_special_values_subnormals_ties_and_integers():
    x = np.float32([1, np.inf, np.nan, 2])
    assert "NaN is lost: it becomes 0" in causes([1, np.inf, 0, 2], x.astype("float64"), x)
    assert "only where the input is NaN or infinite" in causes([1, 7, 8, 2], x.astype("float64"), x)
    assert "subnormal results are flushed" in causes([0, 0, 1], np.array([1e-6, -3e-5, 1]), None, "float16")
    assert "index 2 holds the same value as 0" in causes([2], np.array([0]), np.float32([[5, 1, 5]]), "int64")
    assert causes([1], np.array([0]), np.float32([[5, 1, 5]]), "int64") == ""
    assert "narrowed to int32" in causes([-(2**31), 6], np.array([2**31, 2**32 + 6]), None, "int64")


@given(st.integers(0, 2**32), st.sampled_from([1e-4, 1e-2, 1.0]), st.sampled_from([0.01, 0.2, 1.0]))
def test_noise_gets_no_cause(seed, size, share):
    rng = np.random.default_rng(seed)
    assert causes(Y * (1 + size * rng.standard_normal(Y.shape) * (rng.random(Y.shape) < share))) == ""


def test_shrinking_keeps_two_distant_elements_and_equal_lengths():
    a = np.arange(4 * 67).reshape(4, 67)

    def fails(tensors):
        return tensors["a"].shape[1] == len(tensors["b"]) and {70, 130} <= set(tensors["a"].ravel())

    small = shrinking.shrink({"a": a, "b": np.zeros(67)}, fails, 600)
    assert (small["a"].tolist(), small["b"].shape) == ([[70, 130]], (2,))
