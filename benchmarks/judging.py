"""Judging 16M elements, beside torch.testing, Polygraphy, numpy and a plain read of both arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import torch
from measure import extra_memory, header, medians, row
from polygraphy.comparator import CompareFunc, IterationResult
from polygraphy.logger import G_LOGGER

import opdiff


def expecting(passes: bool, compare: Callable[[], object]) -> Callable[[], None]:
    def run() -> None:
        passed = False
        with contextlib.suppress(AssertionError):
            passed = compare() is not False
        assert passed == passes

    return run


def rivals(got: Any, wanted: Any) -> dict[str, Callable[[], object]]:
    bits = [side.view(torch.uint8).numpy() for side in (got, wanted)]
    name = str(got.dtype).removeprefix("torch.")
    a, b = (side.view(getattr(ml_dtypes, name, name)) for side in bits)
    rtol = 2 * torch.finfo(got.dtype).eps
    results = [IterationResult({"y": side if name == "bfloat16" else side.numpy()}) for side in (got, wanted)]
    return {
        "opdiff": lambda: opdiff.assert_close(got, wanted),
        "torch.testing": lambda: torch.testing.assert_close(got, wanted),
        "Polygraphy": lambda: all(CompareFunc.simple(rtol=rtol, atol=1e-5)(*results).values()),
        "numpy.testing": lambda: np.testing.assert_allclose(a, b, rtol, 1e-5),
        "numpy.allclose": lambda: bool(np.allclose(a, b, rtol, 1e-5)),
    }


def main() -> None:
    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    peers = ("torch.testing", "Polygraphy", "numpy.testing", "numpy.allclose")
    header("16M elements, ms", "opdiff", *peers, "torch.testing / opdiff", "opdiff / read", "Extra MB", "torch's")
    exact = torch.randn(4096, 4096, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        wanted, honest = exact.to(dtype), (exact * (1 + torch.finfo(dtype).eps / 4)).to(dtype)
        wrong = honest.clone()
        wrong[:, ::100] += 1
        for passes, got in ((True, honest), (False, wrong)):
            runs = {name: expecting(passes, run) for name, run in rivals(got, wanted).items()}
            words = [side.view(torch.int64).numpy() for side in (got, wanted)]
            runs["opdiff"]()
            ours = medians({"opdiff": runs["opdiff"], "read": lambda words=words: [w.max() for w in words]}, 15)
            theirs = medians({name: runs[name] for name in peers}, 3)
            row(
                f"{str(dtype).removeprefix('torch.')}, {'passing' if passes else 'failing'}",
                *(round(1000 * seconds) for seconds in (ours["opdiff"], *theirs.values())),
                theirs["torch.testing"] / ours["opdiff"],
                ours["opdiff"] / ours["read"],
                *(round(extra_memory(runs[name])) for name in ("opdiff", "torch.testing")),
            )
