"""`opdiff.assert_close` and `opdiff.check`."""

import math
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn import functional

import opdiff

FLOATS = ["float32", "float16", "bfloat16"]


def attention(q, k, v, mask, is_causal, scale):
    return functional.scaled_dot_product_attention(q, k, v, mask, 0, is_causal, scale=scale, enable_gqa=True)


KERNELS = {
    "gelu": functional.gelu,
    "softmax": torch.softmax,
    "layer_norm": lambda x, weight, bias, eps: functional.layer_norm(x, x.shape[-1:], weight, bias, eps),
    "rms_norm": lambda x, weight, eps: functional.rms_norm(x, x.shape[-1:], weight, eps),
    "matmul": torch.matmul,
    "attention": attention,
}


def in_float64(kernel):
    """A correct kernel whose rounding is the same on every CPU."""

    def wrapped(*tensors, **attributes):
        wide = [t.double() if t is not None and t.is_floating_point() else t for t in tensors]
        return kernel(*wide, **attributes).to(tensors[0].dtype)

    return wrapped


@pytest.mark.parametrize("op", KERNELS)
@pytest.mark.slow
def test_correct_kernels_pass_on_twenty_seeds(op):
    for seed in range(20):
        report = opdiff.check(op, in_float64(KERNELS[op]), FLOATS, seed=seed, without=["sizes", "layouts", "state"])
        assert report.passed, report


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", KERNELS)
@pytest.mark.slow
def test_zeros_fail(op, dtype):
    assert not opdiff.check(op, lambda *a, **k: torch.zeros_like(KERNELS[op](*a, **k)), dtype, without="sizes").passed


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_other_form_of_gelu_and_a_lost_sign_fail(dtype):
    tanh_form = opdiff.check("gelu", in_float64(lambda x, approximate: functional.gelu(x, approximate="tanh")), dtype)
    assert {result.id.split("/")[1][:3] for result in tanh_form.failures} == {"erf"}
    assert "tolerances.yaml:" in str(tanh_form)
    assert not opdiff.check("gelu", lambda x, approximate: functional.gelu(x.abs(), approximate=approximate), dtype)


def test_where_keeps_the_variants_that_a_kernel_has():
    kernel = in_float64(lambda x, approximate: functional.gelu(x, approximate="tanh"))
    assert opdiff.check("gelu", kernel, torch.float16, where={"approximate": "tanh"}).passed
    with pytest.raises(ValueError, match="did you mean 'tanh'"):
        opdiff.check("gelu", kernel, where={"approximate": "tan"})


def test_a_kernel_that_works_in_place_cannot_change_the_reference():
    assert not opdiff.check("gelu", lambda x, approximate: x.zero_()).passed


def test_a_kernel_that_raises_or_returns_another_dtype_fails():
    assert {result.verdict for result in opdiff.check("softmax", lambda x, dim: 1 / 0).checks} == {"error"}
    report = opdiff.check("softmax", lambda x, dim: torch.softmax(x.float(), dim), "half")
    assert "dtype float32, expected float16" in str(report)


def test_a_misspelt_op_names_the_nearest():
    with pytest.raises(ValueError, match="did you mean 'softmax'"):
        opdiff.check("sofmax", torch.softmax)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_assert_close_takes_rounding_and_nothing_more(dtype):
    exact = np.random.default_rng(0).standard_normal(1000)
    opdiff.assert_close(exact.astype(dtype), exact)
    off = exact.copy()
    off[500] += max(1e-4, 8 * float(ml_dtypes.finfo(dtype).eps))
    with pytest.raises(AssertionError, match=r"1 of 1000 .*at \[500\]"):
        opdiff.assert_close(off.astype(dtype), exact)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (np.float32([1e6, 1e6, 1e6, 2e-3]), np.float32([1e6, 1e6, 1e6, 1e-3])),
        (np.zeros(3, "float32"), np.full(3, 1e-9)),
        (np.ones((3, 1)), np.ones(3)),
        (np.ones(3), np.ones(3, "float32")),
        (np.ones(3, "int32"), np.ones(3, "int64")),
        (np.float32([math.nan]), np.float32([1])),
        (np.int64([2**53]), np.int64([2**53 + 1])),
        ([np.ones(2)], [np.ones(2), np.ones(2)]),
        ((torch.tensor(2**53 + 1), torch.tensor(0.5)), (torch.tensor(2**53), torch.tensor(0.5))),
        ({"a": np.ones(2)}, [np.ones(2)]),
        ((np.ones(2), None), (np.ones(2), np.ones(2))),
        ({"a": np.ones(2)}, {"b": np.ones(2)}),
        ({"a": [np.ones(2)]}, {"a": [np.zeros(2)]}),
    ],
)
def test_assert_close_fails(actual, expected):
    with pytest.raises(AssertionError):
        opdiff.assert_close(actual, expected)


def test_assert_close_takes_tensors_as_they_come():
    x = torch.linspace(-1, 1, 12, requires_grad=True).reshape(3, 4)
    opdiff.assert_close(x.bfloat16().T, x.T)
    opdiff.assert_close(torch.tensor(1.5), 1.5)
    opdiff.assert_close((x[0, 1].bfloat16(), x[0, 1].half(), None), (x[0, 1], x[0, 1], None))
    opdiff.assert_close(np.float32([1, 2]), [1, 2])
    opdiff.assert_close(np.zeros((0, 2), "float32"), np.zeros((0, 2)))
    with pytest.raises(AssertionError):
        opdiff.assert_close(x.bfloat16().T, x.reshape(4, 3))


@pytest.mark.slow
def test_assert_close_takes_tensorflow_tensors():
    script = """
import opdiff, pytest, tensorflow as tf
opdiff.assert_close(tf.constant([1.001, 2], tf.bfloat16), tf.constant([1.001, 2], tf.float64))
pytest.raises(AssertionError, opdiff.assert_close, tf.constant([1.1, 2], tf.bfloat16), tf.constant([1.0, 2]))
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_assert_close_follows_the_projects_file_and_its_own_arguments(project):
    got, exact = np.float32([1.01]), np.float64([1])
    opdiff.assert_close(got, exact, rtol=0.02)
    opdiff.assert_close(got, exact, scale=1e5)
    project("tolerances.yaml", "dtypes: {fp32: {rtol: 0.02}}")
    opdiff.assert_close(got, exact)
    project("tolerances.yaml", "dtypes: {fp32: {rtol: 0.002}}")
    with pytest.raises(AssertionError, match=r"from tolerances\.yaml:1"):
        opdiff.assert_close(got, exact)
    with pytest.raises(ValueError, match="finite"):
        opdiff.assert_close(got, exact, atol=math.nan)


@pytest.mark.slow
def test_a_scale_taken_from_the_wrong_axis_and_a_dropped_batch_fail():
    def by_heads(q, k, v, mask, is_causal, scale):
        return attention(q, k, v, mask, is_causal, scale or 1 / q.shape[1])

    assert not opdiff.check("attention", in_float64(by_heads))
    assert not opdiff.check("matmul", in_float64(lambda a, b: a @ (b[0] if b.ndim == 3 else b)))


def test_rms_norm_may_round_before_its_weight():
    def kernel(x, weight, eps):
        return weight * (x.double() * torch.rsqrt(x.double().square().mean(-1, keepdim=True) + eps)).to(x.dtype)

    assert all(opdiff.check("rms_norm", kernel, "float16", seed=seed) for seed in range(5))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_two_neighbours_are_close_also_at_a_power_of_two(dtype):
    two, eps = np.array([2.0], dtype), float(ml_dtypes.finfo(dtype).eps)
    opdiff.assert_close(np.array([2 + 2 * eps], dtype), two)
    with pytest.raises(AssertionError):
        opdiff.assert_close(np.array([2 + 4 * eps], dtype), two, rtol=1.01 * eps)
