"""The time of `opdiff.check` and of deriving an allowance. `kernel_checks:corpus` runs the tests' corpus."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from measure import header, medians, row
from torch.nn import functional

import opdiff
from opdiff.core import dtypes
from opdiff.core.arithmetic import Arithmetic
from opdiff.graphs.aten.recording import record
from opdiff.ops.settings import Settings
from opdiff.oracle.aten.derivation import Derivation


def causal_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def written_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v


def rms_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def attention_op(q, k, v, mask, is_causal, scale):  # type: ignore[no-untyped-def]
    return functional.scaled_dot_product_attention(q, k, v, mask, 0, is_causal, scale=scale, enable_gqa=True)


REFERENCES: dict[str, tuple[Callable[..., torch.Tensor], Sequence[tuple[int, ...]]]] = {
    "Attention, written out": (written_attention, [(1, 8, 512, 64)] * 3),
    "Attention, torch's fused op": (causal_attention, [(1, 8, 512, 64)] * 3),
    "Matmul": (torch.matmul, [(1024, 1024)] * 2),
    "RMS norm, written out": (rms_norm, [(512, 4096), (4096,)]),
    "Softmax, torch's fused op": (partial(torch.softmax, dim=-1), [(512, 4096)]),
}


def whole_checks() -> None:
    header("Seconds for a default check of attention", *dtypes.FLOATS)
    inputs = tuple(torch.randn(1, 4, 256, 64) for _ in range(3))
    checks = {
        "The op": partial(opdiff.check, "attention", attention_op),
        "A reference, with examples of [1, 4, 256, 64]": partial(
            opdiff.check, causal_attention, causal_attention, inputs=inputs
        ),
    }
    checks["The same with gradients"] = partial(checks["A reference, with examples of [1, 4, 256, 64]"], grad=True)
    for name, check in checks.items():
        row(name, *medians({dtype: partial(check, dtype) for dtype in dtypes.FLOATS}, 1).values())


def derive(reference: Callable[..., torch.Tensor], tensors: Sequence[torch.Tensor]) -> None:
    program = record(lambda given: {"output": reference(*given.values())}, dict(zip("abc", tensors)))
    Derivation(program, LIMITS, Arithmetic("bfloat16")).expected()


LIMITS = Settings().tolerances.limits


def derivations() -> None:
    header("Deriving an allowance in bfloat16", "ms", "In float64 runs of the reference")
    for name, (reference, shapes) in REFERENCES.items():
        tensors = [torch.randn(shape).bfloat16() for shape in shapes]
        rivals = {
            "derive": partial(derive, reference, tensors),
            "run": partial(reference, *(x.double() for x in tensors)),
        }
        seconds = medians(rivals, 7)
        row(name, round(1000 * seconds["derive"]), seconds["derive"] / seconds["run"])


def corpus() -> None:
    """On seed 1; the tests run seed 0."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import kernel_corpus

    header("Kernels", "Of", "Checks in a dtype", "That pass", "Seconds")
    for name, entries in (("Honest", kernel_corpus.HONEST), ("Buggy", kernel_corpus.BUGGY)):
        started = time.perf_counter()
        passed = [entry.check(dtype, seed=1).passed for entry in entries for dtype in entry.dtypes]
        row(name, len(entries), len(passed), sum(passed), round(time.perf_counter() - started))


def main() -> None:
    whole_checks()
    derivations()
