"""What the oracle does in pieces, or with few runs, gives what it would at once."""

import numpy as np
import pytest
import torch

import opdiff
from opdiff.graphs import wide_products
from opdiff.ops.settings import Settings
from opdiff.oracle.allowances import Budget
from opdiff.oracle.noise import Noise
from opdiff.references import attention


@pytest.mark.parametrize("corner", ["top-left", "bottom-right"])
def test_attention_is_the_same_in_blocks_of_queries(monkeypatch, corner):
    generator = torch.Generator().manual_seed(0)
    q, k, v, mask = (
        torch.randn(shape, generator=generator, dtype=torch.float64)
        for shape in ((2, 4, 9, 8), (2, 2, 13, 8), (2, 2, 13, 8), (2, 1, 1, 13))
    )
    whole = attention.attention(q, k, v, mask, True, None, corner)
    monkeypatch.setattr(attention, "_SCORES_AT_ONCE", 2 * 2 * 4 * 13)
    in_blocks = attention.attention(q, k, v, mask, True, None, corner)
    for part in ("value", "scale", "stored"):
        torch.testing.assert_close(getattr(in_blocks, part), getattr(whole, part))


def test_a_torch_models_wide_product_is_judged_in_blocks_of_columns(monkeypatch):
    monkeypatch.setattr(wide_products, "_BLOCK", 100)
    report = opdiff.model(torch.nn.Linear(16, 67), (torch.randn(3, 16),), backend="torch")
    assert report.passed, report


@pytest.mark.parametrize("seed", range(5))
def test_no_later_run_takes_the_safe_share_of_a_rough_allowance_away(project, seed):
    limits, rng = Settings().tolerances.limits, np.random.default_rng(seed)
    exact = rng.standard_normal((4, 67))
    loudness = iter([1.0, 0.0, rng.random()])

    def run():
        return {"y": exact + next(loudness) * 1e-6 * rng.standard_normal(exact.shape)}

    budget = Budget(None, {"y": exact}, Noise(limits, None), run, is_rough=True)
    rough = budget.allowance("y")
    budget.refine()
    assert budget.deviations["y"].runs == limits.models.runs
    assert (budget.allowance("y") >= budget.safe_share * rough * (1 - 1e-12)).all()
