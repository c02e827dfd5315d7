"""The catalogue's written scales against the noise, which shares nothing with them."""

from functools import partial

import numpy as np
import pytest
import torch

from opdiff import inputs
from opdiff.config import tolerances
from opdiff.config.yaml_file import BUNDLED
from opdiff.core.exact import Exact
from opdiff.judge.elements import allowance_of
from opdiff.ops.case import keywords_for
from opdiff.ops.discovery import discover
from opdiff.ops.expected import expected, problem_of
from opdiff.oracle.unscaled import with_derived_allowances

TOLERANCES = tolerances.load([BUNDLED / "tolerances.yaml"])


def first_graphs():
    for case in discover().cases.values():
        for variant in case.variants:
            if case.builder("torch", variant) and "float32" in variant.dtypes and inputs.normal in variant.classes:
                yield pytest.param(case, variant, id=case.name)
                break


@pytest.mark.parametrize(("case", "variant"), list(first_graphs()))
def test_a_written_allowance_is_near_the_derived_one(case, variant):
    problem, builder = problem_of(case, variant, "float32"), case.builder("torch", variant)
    given = problem.inputs(inputs.normal, 0)
    written = expected(problem, given)
    in_torch = partial(builder, torch, **keywords_for(builder, variant, "float32"))
    unscaled = [Exact(exact.value, dtype=exact.dtype) for exact in written]
    arithmetic = TOLERANCES.arithmetics.find((), "float32")
    derived = with_derived_allowances(unscaled, in_torch, problem.operands(given), TOLERANCES.limits, arithmetic)
    tolerance = TOLERANCES.find(case.name, "torch", "float32")
    for one, other in zip(written, derived):
        if one.dtype == "float32":
            assert not other.caveat
            ratio = np.median(allowance_of(one, "float32", tolerance) / allowance_of(other, "float32", tolerance))
            assert ratio < 16
            assert ratio > 1 / 16 or not np.any(one.scale)  # an op that rounds once needs none
