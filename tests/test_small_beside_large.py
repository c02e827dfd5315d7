"""Masks and outliers hide nothing from `assert_close` and `opdiff compare`."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_corpus import normal
from torch.nn import functional

import opdiff
from opdiff.core import dtypes

SHAPES = [(4096,), (32, 128), (2, 8, 16, 16), (8, 512), (512, 6)]
SURROUNDINGS = {
    "a mask": lambda rng, shape, size: np.full(shape, -size),
    "an infinite mask": lambda rng, shape, size: np.full(shape, -np.inf),
    "outliers": lambda rng, shape, size: size * rng.standard_normal(shape),
    "every size": lambda rng, shape, size: size * 10 ** rng.uniform(-12, 0, shape),
}
SPOILS = {
    "zeros": lambda rng, x: 0 * x,
    "negated": lambda rng, x: -x,
    "halved": lambda rng, x: x / 2,
    "shuffled": lambda rng, x: rng.permutation(x),
}


def passes(actual, expected):
    try:
        opdiff.assert_close(actual, expected)
    except AssertionError:
        return False
    return True


def region_in(shape, kind, rng):
    region = np.zeros(shape, bool)
    if kind == "scattered":
        region = rng.random(shape) < rng.uniform(0.01, 0.9)
    elif kind == "columns" and len(shape) > 1:
        region[..., : rng.integers(1, shape[-1])] = True
    else:
        start = rng.integers(0, region.size - 300)
        region.flat[start : start + rng.integers(32, 300)] = True
    return region


@settings(max_examples=400)
@given(
    st.sampled_from(dtypes.ALL_FLOATS),
    st.sampled_from(SHAPES),
    st.sampled_from(["scattered", "columns", "a run"]),
    st.sampled_from(sorted(SURROUNDINGS)),
    st.sampled_from(sorted(SPOILS)),
    st.integers(0, 1 << 30),
)
def test_a_spoilt_region_never_passes_whatever_surrounds_it(dtype, shape, kind, surroundings, spoil, seed):
    rng = np.random.default_rng(seed)
    exponents = (-2.5, 3.8) if dtype == "float16" else (-20, 36)
    own_size, other_size = 10 ** rng.uniform(*exponents, 2)
    region = region_in(shape, kind, rng)
    exact = np.where(region, own_size * rng.standard_normal(shape), SURROUNDINGS[surroundings](rng, shape, other_size))
    got = exact.copy()
    assert passes(dtypes.cast(got, dtype), exact)
    got[region] = SPOILS[spoil](rng, exact[region])
    assert not passes(dtypes.cast(got, dtype), exact)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kept", [1, 8, 64, 400])
@pytest.mark.parametrize("rows", [8, 2048], ids=["small", "large"])
def test_a_mask_widens_no_allowance(dtype, kept, rows):
    logits = normal((rows, 512))[0].to(dtype) / 64
    eps = torch.finfo(dtype).eps
    for mask in (torch.finfo(dtype).min, -1e4, -torch.inf):
        expected = logits.masked_fill(torch.arange(512) >= kept, mask)
        actual = expected.clone()
        actual[-1, 0] += max(8 * eps, 1e-4) * logits[:, :kept].abs().max()
        assert passes(expected, expected.double())
        assert not passes(actual, expected)


def test_a_factor_on_the_values_beside_a_mask_is_found():
    expected = normal((8, 512))[0].masked_fill(torch.arange(512) >= 64, -1e9)
    actual = torch.where(expected > -1e9, expected * (1 + 12 * 2.0**-23), expected)
    with pytest.raises(AssertionError, match="all about 12 ulps off"):
        opdiff.assert_close(actual, expected)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_zeros_of_a_mask_may_not_be_garbage(dtype):
    expected = np.triu(np.full((64, 64), -1e9), 1)
    assert not passes(dtypes.cast(expected + np.tril(normal((64, 64))[0].numpy()) / 100, dtype), expected)


def with_the_noise_of_a_sum(exact, size, dtype):
    """The same on every CPU, and about that of attention in a half type, or of a long product in float32."""
    ulps = 0.2 if dtype in dtypes.HALVES else 5
    noise = np.random.default_rng(1).standard_normal(exact.shape) * ulps * dtypes.limits(dtype).eps * size
    return dtypes.cast(exact + noise, dtype)


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
def test_the_noise_of_large_channels_does_not_excuse_a_small_one(dtype):
    sizes = np.where(np.arange(128) == 5, 64e-6 if dtype == "float32" else 0.2, 64.0)
    exact = np.random.default_rng(0).standard_normal((64, 128)) * sizes
    got = with_the_noise_of_a_sum(exact, sizes, dtype)
    assert passes(got, exact)
    got[:, 5] = 0
    assert not passes(got, exact)


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
def test_sums_still_pass_beside_a_mask_in_rows_of_other_sizes_and_in_repeated_rows(dtype):
    values = 64 * np.random.default_rng(0).standard_normal((128, 128))
    is_kept = np.tri(128, dtype=bool)
    assert passes(
        np.where(is_kept, with_the_noise_of_a_sum(values, 64, dtype), dtypes.cast(-3e4, dtype)),
        np.where(is_kept, values, -3e4),
    )
    sizes = np.logspace(-2, 2, 128)[:, None]
    assert passes(with_the_noise_of_a_sum(values * sizes, 64 * sizes, dtype), values * sizes)
    assert passes(
        np.tile(with_the_noise_of_a_sum(values[:4].ravel(), 64, dtype), (32, 1)), np.tile(values[:4].ravel(), (32, 1))
    )


@pytest.mark.parametrize(
    ("op", "x"),
    [
        (functional.gelu, 3 * normal((4096,))[0]),
        (functional.gelu, torch.linspace(-10, 10, 1000)),
        (lambda x: x.log_softmax(-1), 2 * normal((60, 10))[0] + 14 * torch.eye(10).repeat(6, 1)),
    ],
)
def test_small_results_that_an_op_adds_to_one_pass(op, x):
    opdiff.assert_close(op(x), op(x.double()))


def test_compare_finds_zeros_beside_a_mask(cli):
    expected = np.where(np.arange(512) < 64, normal((8, 512))[0].numpy(), -65504).astype("float16")
    np.save("expected.npy", expected)
    np.save("actual.npy", np.where(np.arange(512) < 64, 0, expected))
    assert cli("compare", "actual.npy", "expected.npy").status == 1


def test_an_output_that_has_overflowed_throughout_is_no_pass(cli):
    actual, expected = np.full(64, np.inf, "float16"), np.linspace(1e5, 2e5, 64)
    np.save("actual.npy", actual)
    np.save("expected.npy", expected)
    assert cli("compare", "actual.npy", "expected.npy").status == 3
    assert not passes(actual, expected)
    assert passes(actual, actual)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("region", [np.s_[3, 5:13], np.s_[:, 7]], ids=["a run", "a column"])
@pytest.mark.parametrize("width", [1 << 13, 1 << 17], ids=["small", "large"])
def test_a_short_region_that_is_lost_fails_though_it_is_below_its_neighbours_rounding(dtype, region, width):
    exact = 3 * np.random.default_rng(0).standard_normal((8, width))
    exact[region] *= 3e-7
    got = dtypes.cast(exact, dtype)
    assert passes(got, exact)
    got[region] = 0
    with pytest.raises(AssertionError, match="hardly any has a right digit"):
        opdiff.assert_close(got, exact)


@settings(max_examples=100)
@given(st.sampled_from([(16, 256), (64, 1024)]), st.floats(1, 100), st.integers(1, 7), st.integers(0, 1 << 30))
def test_a_few_lost_values_fail_where_no_other_value_shows_the_noise_of_a_sum(shape, size, count, seed):
    rng = np.random.default_rng(seed)
    exact, lost = size * rng.standard_normal(shape), rng.choice(np.prod(shape), count)
    exact.flat[lost] = 2e-5 + size * rng.uniform(5e-6, 2e-5, count)
    got = dtypes.cast(exact, "float16")
    assert passes(got, exact)
    got.flat[lost] = 0
    assert not passes(got, exact)


@settings(max_examples=200)
@given(st.sampled_from(dtypes.HALVES), st.floats(0.5, 40), st.sampled_from([1, 32]), st.integers(0, 1 << 30))
def test_the_noise_of_float32_sums_passes_in_a_half_type(dtype, ulps, repeats, seed):
    rng = np.random.default_rng(seed)
    exact = 50 * rng.standard_normal((32 // repeats, 256))
    got = dtypes.cast(exact + 50 * ulps * 2.0**-23 * rng.standard_normal(exact.shape), dtype)
    assert passes(np.tile(got, (repeats, 1)), np.tile(exact, (repeats, 1)))


@pytest.mark.parametrize("share", [0.01, 0.3])
def test_a_small_constant_that_is_off_is_found(share):
    rng = np.random.default_rng(0)
    is_floored = rng.random((64, 256)) < share
    exact = np.where(is_floored, 1e-4, rng.uniform(1, 2, is_floored.shape))
    assert not passes(np.where(is_floored, 1.0001 * exact, exact).astype("float32"), exact)


def test_a_few_millionths_of_noise_in_some_rows_of_a_half_type_pass():
    rng = np.random.default_rng(0)
    exact = rng.standard_normal((32, 768))
    exact[16:] = 0.02 * exact[16]
    noise = np.where(np.arange(32)[:, None] < 16, 0.0, 2e-6 * rng.uniform(-1, 1, 768))
    assert passes(dtypes.cast(exact + noise, "float16"), exact)


def test_a_small_constant_that_is_off_is_found_among_few_distinct_values():
    rng = np.random.default_rng(0)
    is_floored = rng.random((256, 256)) < 0.005
    exact = np.where(is_floored, 1e-7, rng.integers(1, 100, is_floored.shape))
    assert not passes(np.where(is_floored, 1.01 * exact, exact).astype("float32"), exact)


@pytest.mark.parametrize("size", [1, 2e-3])
def test_an_offset_fails_in_a_half_type_whatever_the_units(size):
    exact = size * np.random.default_rng(0).standard_normal((64, 1024))
    assert not passes(dtypes.cast(exact + 8e-4 * size, "float16"), exact)


def test_a_fault_that_no_single_value_shows_gets_no_cause_that_would_fit_anything():
    exact = np.tile(np.where(np.arange(256) % 4, np.linspace(1, 2, 256), 1e-7), (64, 1))
    with pytest.raises(AssertionError, match="all about") as raised:
        opdiff.assert_close(np.where(exact < 1, 1.01 * exact, exact).astype("float32"), exact)
    assert "cause" not in str(raised.value)


@pytest.mark.parametrize("large", [1, -1e4])
def test_a_large_value_does_not_hide_an_offset_of_small_ones(large):
    exact = 2e-3 * np.random.default_rng(0).standard_normal((64, 1024))
    exact[0] = large
    assert not passes(dtypes.cast(exact + 1.6e-6, "float16"), exact)
