"""`opdiff.assert_close` in the place of torch's."""

import inspect
import math

import numpy as np
import pytest
import torch
from kernel_corpus import normal
from torch.nn import functional

import opdiff
from opdiff.core.errors import UsageError

ONE = torch.ones(2, 3)


def passes(assert_close, *tensors, **keywords):
    """torch refuses a subclass with a TypeError."""
    refusals = AssertionError if assert_close is opdiff.assert_close else (AssertionError, TypeError)
    try:
        assert_close(*tensors, **keywords)
    except refusals:
        return False
    return True


def test_it_takes_each_of_torchs_keywords():
    keywords = inspect.signature(opdiff.assert_close).parameters.keys()
    assert inspect.signature(torch.testing.assert_close).parameters.keys() <= keywords


@pytest.mark.parametrize(
    ("actual", "expected", "keywords", "is_close"),
    [
        (ONE, ONE.half(), {}, False),
        (ONE * 1.0001, ONE.half(), {"check_dtype": False}, True),
        (ONE * 1.01, ONE.half(), {"check_dtype": False}, False),
        (ONE.int(), ONE, {"check_dtype": False}, True),
        (ONE, ONE.double(), {"check_dtype": True}, False),
        (ONE.T.contiguous().T, ONE, {"check_stride": True}, False),
        (ONE.to_sparse(), ONE, {}, False),
        (ONE.to_sparse(), ONE, {"check_layout": False}, True),
        (torch.nn.Parameter(ONE), ONE, {"allow_subclasses": False}, False),
        (torch.tensor([1, math.nan]), torch.tensor([1, math.nan]), {"equal_nan": False}, False),
        (ONE * math.nan, ONE * math.nan, {}, False),
        (ONE * math.nan, ONE * math.nan, {"equal_nan": True}, True),
        (ONE.int() + 1, ONE.int(), {"atol": 1, "rtol": 0}, True),
        (ONE.int() + 2, ONE.int(), {"atol": 1, "rtol": 0}, False),
        (ONE * (1 + 1j), ONE * (1 + 1j), {}, True),
        (ONE * (1 + 1.01j), ONE * (1 + 1j), {}, False),
        (ONE * (1 + 1e-4j), ONE * (1 + 0j), {"atol": 0, "rtol": 1e-3}, True),
        (ONE.to(torch.float8_e4m3fn), ONE.to(torch.float8_e4m3fn), {}, True),
        ((ONE * 1.125).to(torch.float8_e4m3fn), ONE.to(torch.float8_e4m3fn), {}, False),
        ((ONE * 0.9375).to(torch.float8_e4m3fn), ONE.to(torch.float8_e4m3fn), {}, False),
        (ONE.to(torch.float8_e8m0fnu), ONE.to(torch.float8_e8m0fnu), {}, True),
        ((ONE / 2).to(torch.float8_e8m0fnu), ONE.to(torch.float8_e8m0fnu), {}, False),
        (ONE.to(torch.float8_e5m2fnuz), ONE.to(torch.float8_e5m2fnuz), {}, True),
    ],
)
def test_it_agrees_with_torch(actual, expected, keywords, is_close):
    assert passes(torch.testing.assert_close, actual, expected, **keywords) == is_close
    assert passes(opdiff.assert_close, actual, expected, **keywords) == is_close


def test_the_message_can_be_replaced_or_wrapped():
    with pytest.raises(AssertionError, match=r"^mine$"):
        opdiff.assert_close(ONE, 2 * ONE, msg="mine")
    with pytest.raises(AssertionError, match=r"^layer 3: the tensors differ"):
        opdiff.assert_close(ONE, 2 * ONE, msg=lambda message: f"layer 3: {message}")


OPS = {
    "matmul": (torch.matmul, [(64, 4096), (4096, 64)]),
    "large matmul": (torch.matmul, [(1024, 128), (128, 1024)]),
    "attention": (functional.scaled_dot_product_attention, [(1, 4, 256, 128)] * 3),
    "convolution": (functional.conv2d, [(1, 64, 20, 20), (32, 64, 3, 3)]),
    "layer norm": (
        lambda x, weight, bias: functional.layer_norm(x, [4096], weight, bias),
        [(16, 4096), (4096,), (4096,)],
    ),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", OPS)
def test_torchs_own_ops_pass_while_zeros_and_eight_ulps_fail(name, dtype):
    op, shapes = OPS[name]
    operands = [tensor.to(dtype) for tensor in normal(*shapes)]
    got, exact = op(*operands), op(*(operand.double() for operand in operands))
    opdiff.assert_close(got, exact)
    assert not passes(opdiff.assert_close, torch.zeros_like(got), exact)
    assert not passes(opdiff.assert_close, got * (1 + 8 * torch.finfo(dtype).eps), exact)


def test_a_noisy_tensor_does_not_excuse_one_wrong_element_or_a_half_accumulator():
    a, b = normal((64, 4096), (4096, 64))
    got, exact = a @ b, a.double() @ b.double()
    got[3, 5] += 0.01
    assert not passes(opdiff.assert_close, got, exact)
    a, b, total = a.half().double(), b.half().double(), torch.zeros(64, 64, dtype=torch.half)
    for start in range(0, 4096, 16):
        total = (total + a[:, start : start + 16] @ b[start : start + 16]).half()
    assert not passes(opdiff.assert_close, total, a @ b)


def test_a_small_error_points_to_the_other_tools_and_a_gross_one_does_not(cli, project):
    (exact,) = normal((40, 40))
    with pytest.raises(AssertionError, match=r"opdiff\.check.*opdiff model"):
        opdiff.assert_close(exact + 1e-3 * exact.flip(0), exact)
    with pytest.raises(AssertionError) as gross:
        opdiff.assert_close(exact.flip(0), exact)
    assert "opdiff model" not in str(gross.value)
    np.save("got.npy", exact + 1e-3 * exact.flip(0))
    np.save("exact.npy", exact)
    assert "opdiff model" in cli("compare", "got.npy", "exact.npy").out


def test_a_numpy_dtype_is_torchs_of_the_same_name():
    opdiff.assert_close(ONE, ONE.numpy(), check_dtype=True)
    assert not passes(opdiff.assert_close, ONE, ONE.double().numpy(), check_dtype=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_wrong_formula_is_not_taken_for_the_noise_of_a_sum(dtype):
    x = normal((64, 64))[0].to(dtype)
    assert not passes(opdiff.assert_close, functional.gelu(x, approximate="tanh"), functional.gelu(x.double()))
    x[:, 32:] = -1e4
    assert not passes(opdiff.assert_close, x + 0.05, x)


@pytest.mark.parametrize("arithmetic", [3, [None]])
def test_an_arithmetic_is_given_by_its_name(arithmetic):
    with pytest.raises(UsageError, match="neither a name nor a list of names"):
        opdiff.assert_close(torch.ones(3), torch.ones(3), arithmetic=arithmetic)
