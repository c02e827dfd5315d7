"""The rule and what comes before it."""

import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opdiff import Exact, Leeway
from opdiff.core import dtypes
from opdiff.core.tolerance import Tolerance
from opdiff.graphs.values import as_numpy
from opdiff.judge.assessment import assess
from opdiff.judge.judgement import compare
from opdiff.judge.outputs import Context

NAN, INF = math.nan, math.inf
LOOSE = Tolerance(1e300, 1e300, 1e300, "test")


def symptoms(got, exact, tolerance=Tolerance(0, 1e-3, 0, "test"), dtype="float32", formats=("torch",)):  # noqa: B008
    outputs = got if isinstance(got, tuple) else (dtypes.cast(got, dtype),)
    exact = exact if isinstance(exact, Exact) else Exact(np.array(exact, "float64" if "float" in dtype else "int64"))
    context = Context(dtype, lambda _: tolerance, formats)
    return assess(compare(outputs, [as_numpy(exact, dtype)], context), context.tolerance_for).symptoms


amounts = st.floats(0, 1)


@given(st.floats(-8, 8, width=32), st.floats(-8, 8), amounts, amounts, amounts, amounts)
def test_the_verdict_is_the_documented_inequality(got, exact, scale, atol, rtol, stol):
    allowed = atol + rtol * abs(exact) + stol * scale
    found = symptoms([got], Exact(np.array([exact]), scale), Tolerance(atol, rtol, stol, "test"))
    assert found == ([] if abs(got - exact) <= allowed else ["value"])


@pytest.mark.parametrize(
    ("got", "exact", "expected"),
    [
        (NAN, NAN, []),
        (INF, INF, []),
        (INF, 70000, []),
        (-0.0, 0.0, []),
        (NAN, 1, ["nan"]),
        (NAN, INF, ["nan"]),
        (1, NAN, ["lost-nan"]),
        (INF, NAN, ["lost-nan"]),
        (INF, 65504, ["inf"]),
        (-INF, INF, ["lost-inf"]),
        (65504, 70000, ["lost-inf"]),
    ],
)
def test_no_tolerance_excuses_a_special_value(got, exact, expected):
    assert symptoms([got], [exact], LOOSE, "float16") == expected


@pytest.mark.parametrize("scale", [NAN, INF])
def test_a_scale_that_is_not_finite_excuses_nothing(scale):
    assert symptoms([2.0], Exact(np.array([1.0]), scale), Tolerance(0, 0, 1, "test")) == ["value"]


def test_integers_compare_exactly_beyond_what_a_float_holds():
    assert symptoms([2**53], [2**53 + 1], LOOSE, "int64") == ["value"]
    assert symptoms([2**53 + 1], [2**53 + 1], LOOSE, "int64") == []


def test_integer_overflow_wraps_except_in_onnx_where_it_is_open():
    assert symptoms([255], [-1], dtype="uint8") == []
    assert symptoms([0], [-1], dtype="uint8") == ["value"]
    assert symptoms([0], [-1], dtype="uint8", formats=("onnx",)) == []
    assert symptoms([0], [1], dtype="uint8", formats=("onnx",)) == ["value"]


def test_count_dtype_and_shape_come_first():
    one = np.ones(2, "float32")
    assert symptoms((), [1, 1], LOOSE) == ["outputs"]
    assert symptoms((one, one), [1, 1], LOOSE) == ["outputs"]
    assert symptoms((one.astype("float64"),), [1, 1], LOOSE) == ["dtype"]
    assert symptoms([[1, 1]], [1, 1], LOOSE) == ["shape"]
    assert symptoms([1], [1, 1], LOOSE) == ["shape"]


def test_padding_is_named_only_after_a_right_answer():
    assert symptoms([1, 2, 0, 0], [1, 2]) == ["padded"]
    assert symptoms([1, 3, 0, 0], [1, 2]) == ["shape"]


def test_leeway_holds_only_where_and_under_what_it_says():
    exact = Exact(np.array([NAN, NAN]), leeway=(Leeway(np.array([True, False]), 0.0, ("onnx",)),))
    assert symptoms([0, NAN], exact, formats=("onnx",)) == []
    assert symptoms([0, NAN], exact, formats=("torch",)) == ["lost-nan"]
    assert symptoms([NAN, 0], exact, formats=("onnx",)) == ["lost-nan"]
    assert symptoms([5, NAN], exact, formats=("onnx",)) != []


def test_the_limits_of_bfloat16_are_those_of_ml_dtypes():
    info, limits = ml_dtypes.finfo(ml_dtypes.bfloat16), dtypes.limits("bfloat16")
    assert vars(limits) == {name: float(getattr(info, name)) for name in vars(limits)}
