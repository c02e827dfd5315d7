"""The references against implementations that share no code with them."""

import mpmath
import numpy as np
import pytest
import torch

from opdiff.core.tolerance import Tolerance
from opdiff.graphs.values import as_numpy
from opdiff.judge.elements import measure
from opdiff.ops.case import keywords_for
from opdiff.ops.plan import Check, classes_of
from opdiff.ops.runner import Runner
from opdiff.ops.settings import Settings
from opdiff.ops.verdict import Judge
from opdiff.references import activations, attention, linear, suppression

SETTINGS = Settings(backends=["tensorflow"])
TENSORFLOW = SETTINGS.plan.targets[0]


@pytest.fixture(scope="module")
def runner():
    with Runner() as runner:
        yield runner


@pytest.mark.parametrize("op", ["gelu", "softmax", "layer_norm", "rms_norm", "matmul", "attention"])
@pytest.mark.slow
def test_tensorflows_kernels_agree(op, runner):
    case = SETTINGS.catalog.cases[op]
    dtype = "float32" if op == "gelu" else "float64"  # TensorFlow's gelu has float32 constants in every dtype
    checks = [
        Check(case, variant, input_class, dtype, TENSORFLOW)
        for variant in case.variants
        if case.builder("tensorflow", variant)
        for input_class in classes_of(variant, dtype)
    ]
    results = list(map(Judge(SETTINGS.tolerances), runner.trials(checks)))
    assert results
    assert [(result.id, result.message) for result in results if not result.verdict.agrees] == []
    assert sum(result.verdict == "pass" for result in results) > 0.9 * len(results)


@pytest.mark.slow
def test_nms_selects_what_tensorflow_selects(runner):
    checks = Settings(backends=["tensorflow"], dtypes=["float32"], suite="full").select(["nms"])
    assert len(checks) > 30
    for trial in runner.trials(checks):
        assert trial.outcome.outputs[0].tolist() == trial.sample.expected[0].value.tolist(), trial.check.id


def tanh_gelu(x):
    return x * (1 + mpmath.tanh(mpmath.sqrt(2 / mpmath.pi) * (x + mpmath.mpf("0.044715") * x**3))) / 2


@pytest.mark.parametrize(("approximate", "exact"), [("none", lambda x: x * mpmath.ncdf(x)), ("tanh", tanh_gelu)])
def test_gelu_is_exact_even_in_its_tail(approximate, exact):
    x = np.concatenate([np.linspace(-12, 12, 97), [1e-30, -1e-30]])
    with mpmath.workdps(120):
        wanted = [float(exact(mpmath.mpf(value))) for value in x]
    np.testing.assert_allclose(activations.gelu(torch.tensor(x), approximate).value, wanted, rtol=1e-12)


BOXES = torch.tensor([[0, 0, 2, 2], [0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6], [8, 8, 9, 9]], dtype=torch.float64)
SCORES = torch.tensor([0.9, 0.9, 0.8, 0.7, 0.0], dtype=torch.float64)


@pytest.mark.parametrize(
    ("kept", "limit", "allowed"),
    [
        ([0, 2, 3], 5, True),
        ([1, 2, 3], 5, True),  # the other of two equal scores
        ([1, 2], 2, True),
        ([0, 3], 2, False),  # passes over a better box
        ([0, 2], 5, False),  # stops early
        ([0, 3], 5, False),  # drops an overlap of exactly one half
        ([0, 1, 2, 3], 5, False),
        ([2, 0, 3], 5, False),
        ([0, 2, 3, 4], 5, False),  # a score at the threshold
        ([0, 2, 3, 3], 5, False),
        ([0, 2, -2], 5, False),
        ([0, 2, 3], 2, False),
        ([], 5, False),
    ],
)
def test_nms_is_judged_by_meaning(kept, limit, allowed):
    review = suppression.nms(BOXES, SCORES, limit, 0.5, 0.0).review(np.array(kept, "int64"), "tensorflow")
    assert (not isinstance(review, str) and (review.got == review.exact).all()) == allowed


def softplus(x):
    return mpmath.log1p(mpmath.exp(x))


def sigmoid(x):
    return 1 / (1 + mpmath.exp(-x))


SCALAR = {
    **{
        name: getattr(mpmath, name)
        for name in ("acosh", "asinh", "atanh", "cos", "erf", "exp", "log", "sin", "sqrt", "tanh")
    },
    "elu": lambda x: x if x > 0 else mpmath.expm1(x),
    "mish": lambda x: x * mpmath.tanh(softplus(x)),
    "reciprocal": lambda x: 1 / x,
    "sigmoid": sigmoid,
    "silu": lambda x: x * sigmoid(x),
    "softplus": softplus,
}


@pytest.mark.parametrize("op", SCALAR)
def test_scalar_functions_agree_with_mpmath(op):
    huge = [] if op == "exp" else [1e30]
    magnitudes = np.concatenate([np.geomspace(1e-30, 300, 60), 1 + np.geomspace(1e-7, 0.5, 9), huge])
    x = np.concatenate([magnitudes, -magnitudes])
    with mpmath.workdps(80):
        exact = [SCALAR[op](mpmath.mpf(value)) for value in x]
    case = SETTINGS.catalog.cases[op]
    got = case.reference(torch.tensor(x), **keywords_for(case.reference, case.variants[0], "float64")).value
    np.testing.assert_allclose(got, [np.nan if y.imag else float(y.real) for y in exact], rtol=1e-14)


def test_a_plain_sum_between_two_large_terms_that_cancel_is_within_the_scale():
    terms = np.random.default_rng(0).standard_normal((200, 400)).astype(np.float32) / 100
    terms[:, 0], terms[:, -1] = 513, -513
    exact = linear.matmul(torch.from_numpy(terms).double(), torch.ones(400, dtype=torch.float64))
    error = abs(terms.cumsum(-1, np.float32)[:, -1] - exact.value.numpy())
    assert 0.2 < (error / (1.9e-6 * exact.scale.numpy())).max() <= 1


def test_a_row_under_the_lowest_number_may_be_any_number_and_no_nan():
    q = torch.linspace(-1, 1, 16, dtype=torch.float64).view(1, 1, 4, 4)
    mask = torch.zeros(4, 4, dtype=torch.float64).index_fill(0, torch.tensor(0), torch.finfo(torch.float32).min)
    exact = as_numpy(attention.attention(q, q, q, mask, False, None), "float32")
    tolerance = Tolerance(0.0, 1e-6, 1e-6, "")

    def passes(first_row):
        got = exact.value.astype(np.float32)
        got[0, 0, 0] = first_row
        return measure(got, exact).used(tolerance).max() <= 1

    assert passes(0.0)
    assert passes(0.7)
    assert not passes(np.nan)
