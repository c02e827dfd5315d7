"""The compiled loops and the on-device form of the rule, against the plain numpy one."""

import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import opdiff
from opdiff.config import tolerances
from opdiff.config.yaml_file import BUNDLED
from opdiff.core import dtypes
from opdiff.core.exact import Exact
from opdiff.core.tensor import Tensor
from opdiff.core.tolerance import Tolerance
from opdiff.judge import blocks, on_device, streaming, unknown_op
from opdiff.judge.assessment import assess
from opdiff.judge.outputs import Comparison, Context, compare_one
from opdiff.worker.torch_tensors import to_torch

LIMITS = tolerances.load([BUNDLED / "tolerances.yaml"]).limits.unknown_op

PAIRS = [(a, b) for a in dtypes.ALL_FLOATS for b in dtypes.ALL_FLOATS if a == b or int(a[-2:]) < int(b[-2:])]
LAYOUTS = [lambda x: x, lambda x: x.T, lambda x: x[::-1, :, ::2], lambda x: np.broadcast_to(x[:1], x.shape)]
TERMS = st.sampled_from([0.0, 1e-38, 1.2e-7, 1e-3, 1e300])


@pytest.fixture(autouse=True, scope="module")
def small_pieces():
    with pytest.MonkeyPatch.context() as patch:
        for module in (streaming, on_device):
            patch.setattr(module, "_PIECE", 1500)
        yield


def both_ways(got, wanted, tolerance, scale=None):
    def tolerance_for(dtype):
        return tolerance

    plain = compare_one(got, unknown_op.standard(got, wanted, LIMITS, scale), Context("", tolerance_for))
    tensors = [None if x is None else to_torch(Tensor.of(x)) for x in (got, wanted, scale)]
    for given_as in ((got, wanted, scale), tensors):
        large = Comparison("", large=unknown_op.Large(*given_as[:2], LIMITS, given_as[2]))
        found, expected = assess([large], tolerance_for), assess([plain], tolerance_for)
        assert found.symptoms == expected.symptoms
        assert found.mismatched == expected.mismatched
        assert found.firm == expected.firm
        figures = [(one.used, one.max_error, one.max_ulps) for one in (found, expected)]
        assert figures[0] == pytest.approx(figures[1], rel=3e-6, abs=0)
        assert found.lines == expected.lines or found.used != expected.used


@given(
    st.sampled_from(PAIRS),
    st.sampled_from(LAYOUTS),
    st.tuples(TERMS, TERMS, TERMS),
    st.sampled_from([1e-42, 1e-6, 1.0, 3e4, 2e38]),
    st.sampled_from([0.0, 1e-7, 1e-2]),
    st.sampled_from([None, (), (1,)]),
    st.integers(0, 1 << 30),
)
def test_every_figure_and_message_is_that_of_the_plain_rule(pair, layout, terms, size, noise, scale_shape, seed):
    rng = np.random.default_rng(seed)
    shape = (3, rng.integers(1, 4), rng.integers(1, 1800))
    wanted = rng.standard_normal(shape).round(rng.integers(0, 9)) * size
    got = wanted * (1 + noise * rng.standard_normal(shape))
    edge = dtypes.overflow(pair[0])
    special = [np.nan, np.inf, -np.inf, -0.0, edge, -np.nextafter(edge, 0), dtypes.limits(pair[0]).max]
    places = rng.integers(0, got.size, rng.integers(0, 12))
    for side in (got, wanted):
        side.flat[places] = rng.choice(special, len(places))
    got, wanted = (layout(dtypes.cast(side, dtype)) for side, dtype in zip((got, wanted), pair))
    scale = None if scale_shape is None else np.asarray(rng.standard_normal(got.shape[-1:] if scale_shape else ()))
    both_ways(got, wanted, Tolerance(*terms, ""), scale)


@pytest.mark.parametrize("dtype", dtypes.HALVES)
def test_every_half_precision_value_is_read_rightly(dtype):
    values = np.arange(1 << 16, dtype=np.uint16).view(dtypes.numpy_dtype(dtype))
    exact = unknown_op.Large(values, dtypes.widen(values), LIMITS).tally(Tolerance(0.0, 0.0, 0.0, ""))
    assert (exact.wrong, exact.hard, exact.max_error) == (0, {}, 0)


@given(st.sampled_from(PAIRS), st.sampled_from(LAYOUTS), st.floats(0.8, 1.2), st.integers(0, 1 << 30))
def test_one_read_passes_only_what_the_whole_rule_passes(pair, layout, used, seed):
    rng, tolerance = np.random.default_rng(seed), Tolerance(0.0, 0.0, 0.1, "")
    wanted = rng.standard_normal((3, 4, 4000))
    got = wanted.copy()
    wanted[0, 0, 0], got[0, 0, 0] = 3.0, 3.0 * (1 + used * tolerance.stol)
    got, wanted = (layout(dtypes.cast(side, dtype)) for side, dtype in zip((got, wanted), pair))
    context = Context("", lambda dtype: tolerance)
    passes = unknown_op.Large(got, wanted, LIMITS).tally(tolerance).wrong == 0
    assert passes or not unknown_op.plainly_passes(got, wanted, context, LIMITS)


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_one_read_passes_rounded_values_and_leaves_special_ones_to_the_whole_rule(special):
    wanted = np.random.default_rng(0).standard_normal(50_000)
    context = Context("", lambda dtype: Tolerance(6e-8, 1e-3, 2e-6, ""))
    assert unknown_op.plainly_passes(wanted.astype(np.float16), wanted, context, LIMITS)
    wanted[-1] = special
    assert not unknown_op.plainly_passes(wanted.astype(np.float16), wanted, context, LIMITS)


def test_assert_close_takes_no_copy_of_a_large_tensor_and_still_finds_the_cause(monkeypatch):
    monkeypatch.setattr(streaming, "_PIECE", 1 << 19)
    wanted = torch.randn(2048, 4096, generator=torch.Generator().manual_seed(0))
    got = wanted * 1.01
    opdiff.assert_close(wanted.T, wanted.T)
    tracemalloc.start()
    with pytest.raises(AssertionError, match=r"in a sample .* times 1\.01\n.* of 8388608 values"):
        opdiff.assert_close(got, wanted)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < wanted.nbytes / 3


@pytest.mark.parametrize("dtype", ["int64", "int8", "bool"])
def test_one_wrong_integer_in_a_tensor_of_several_blocks_fails(dtype):
    wanted, context = np.ones(3 * blocks._BLOCK, dtype), Context("", lambda dtype: Tolerance(0.0, 0.0, 0.0, ""))
    exact, got = Exact(dtypes.widen(wanted), dtype=dtype), wanted.copy()
    assert blocks.compare_in_blocks(got, exact, context).passes(context.tolerance_for)
    got[-5] = 0
    assert not blocks.compare_in_blocks(got, exact, context).passes(context.tolerance_for)


@pytest.mark.parametrize("shape", [(8, 151936), (1 << 20,), (1 << 20, 1)])
def test_one_wrong_element_is_found_wherever_it_is_in_very_long_or_short_rows(shape, monkeypatch):
    monkeypatch.setattr(streaming, "_PIECE", 1 << 19)
    wanted = np.random.default_rng(0).standard_normal(shape).astype(np.float32)
    for place in (20_000, 500_001, wanted.size - 1):
        got = wanted.copy()
        got.flat[place] += 1000
        with pytest.raises(AssertionError, match="1 of"):
            opdiff.assert_close(got, wanted)
        on_its_device = unknown_op.Large(torch.from_numpy(got), torch.from_numpy(wanted), LIMITS)
        context = Context("", lambda dtype: Tolerance(0.0, 1e-7, 2e-6, ""))
        assert not on_its_device.compared(context).passes(context.tolerance_for)


def test_an_error_throughout_a_sparse_tensor_is_found():
    wanted = np.zeros(1 << 20)
    wanted[:100] = np.random.default_rng(0).standard_normal(100)
    with pytest.raises(AssertionError, match="ulps off"):
        opdiff.assert_close((wanted * (1 + 12 * 2.0**-23)).astype(np.float32), wanted)


def test_small_values_have_the_same_places_in_memory_and_on_a_device():
    wanted = np.ones((3, 2000), np.float32).T
    wanted.flat[[5, 17, 4000]] = [1e-3, 0, -1e-4]
    tensor = torch.from_numpy(wanted)
    for pair in (streaming.Streamed(wanted, wanted), on_device.DeviceTensors(tensor, tensor)):
        assert pair.places_below(0.01).tolist() == [5, 4000]
        assert not pair.take(pair.places_below(0.0))[0].size
