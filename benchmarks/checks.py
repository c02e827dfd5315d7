"""Many small checks, one op from a cold start, and how both grow."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from measure import OPDIFF, POLYGRAPHY, command, header, medians, row

CLASSES = 10
HELD_OUT_SEEDS = (7001, 7002)
CASE = """
from opdiff import Case, Variant, inputs
from opdiff.references import activations

case = Case(
    "sweep",
    activations.gelu,
    [Variant(f"v{{n}}", x=inputs.tensor({rows}, 100 + n % 100), approximate="none") for n in range({graphs})],
    [inputs.normal.but(f"draw{{n}}") for n in range({classes})],
    ["float32"],
)
case.onnx(lambda op, x, approximate: op.Gelu(x))
"""
PLAIN = """
import numpy as np, onnx, onnxruntime, pytest, torch

@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("n", range(100))
def test_gelu(n, seed):
    shape = f"float[3, {100 + n}]"
    graph = f"g ({shape} x) => ({shape} y) {{ y = Gelu(x) }}"
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 20]>' + graph)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    x = np.random.default_rng(seed).standard_normal((3, 100 + n), np.float32)
    (y,) = session.run(None, {"x": x})
    torch.testing.assert_close(torch.from_numpy(y), torch.nn.functional.gelu(torch.from_numpy(x)))
"""
PYTEST = (sys.executable, "-m", "pytest", "-q")
ONNXRUNTIME = ("-b", "onnxruntime")


def sweep_of(checks: int, rows: int = 3) -> tuple[str, ...]:
    folder = Path(f"{checks}-{rows}", "cases")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "sweep.py").write_text(CASE.format(graphs=checks // CLASSES, classes=CLASSES, rows=rows))
    return (*OPDIFF, "run", "sweep", "--cases", str(folder), *ONNXRUNTIME)


def sweep() -> None:
    Path("test_plain.py").write_text(PLAIN)
    words = sweep_of(1000)
    seconds = medians(
        {
            "A plain parametrized pytest": lambda: command([*PYTEST, "test_plain.py"]),
            "`opdiff run`": lambda: command(words),
            "`pytest cases/`": lambda: command([*PYTEST, words[-3], "--opdiff-backend", "onnxruntime"]),
        },
        3,
    )
    header("1,000 checks on onnxruntime", "Seconds", "Plain / this")
    for name, taken in seconds.items():
        row(name, taken, seconds["A plain parametrized pytest"] / taken)


def cold() -> None:
    import onnx

    text = '<ir_version: 10, opset_import: ["": 20]> g (float[3, 347] x) => (float[3, 347] y) { y = Gelu(x) }'
    onnx.save(onnx.parser.parse_model(text), "gelu.onnx")
    words = [*OPDIFF, "run", "gelu", *ONNXRUNTIME, "-d", "float32"]
    command(words)
    seconds = medians(
        {
            "`polygraphy run`, which has no reference": lambda: command([POLYGRAPHY, "run", "gelu.onnx", "--onnxrt"]),
            "`opdiff run`, references cached": lambda: command(words),
            "`opdiff run`, the first time": lambda: command(words, OPDIFF_CACHE="off"),
        },
        5,
    )
    header("One op from a cold start", "Seconds", "This / Polygraphy")
    for name, taken in seconds.items():
        row(name, taken, taken / next(iter(seconds.values())))


def growth() -> None:
    header("Growth", "Seconds", "Beyond start-up, ms a check", "Parent's peak MB")
    start = medians({"": lambda: command(sweep_of(CLASSES))}, 3)[""]
    for checks, rows in ((2000, 3), (20000, 3), (100, 1000), (100, 10000)):
        taken = medians({"": lambda checks=checks, rows=rows: command(sweep_of(checks, rows))}, 3)[""]
        peak = command(sweep_of(checks, rows), watch=True).parent_mb
        each = 1000 * (taken - start) / checks
        row(f"{checks:,} checks of {rows:,} rows", taken, each, round(peak))


def quick_suite() -> None:
    """No tolerance, scale or known issue was fitted to these seeds. Each run starts with an empty cache."""
    header("The quick suite's seed", "Seconds", "Judged", "Pass", "Known issues", "Other failures", "In findings")
    for seed in HELD_OUT_SEEDS:
        words = [*OPDIFF, "run", "--seed", seed, "--json", f"run-{seed}.json", "--exit-zero"]
        ran = command(words, OPDIFF_CACHE=str(Path(f"cache-{seed}").absolute()))
        saved = json.loads(Path(f"run-{seed}.json").read_text())
        passing = sum(check["verdict"] == "pass" for check in saved["checks"])
        known = sum(bool(check["known_issue"]) for check in saved["checks"])
        others = [check for finding in saved["findings"] for check in finding["checks"]]
        row(seed, ran.seconds, passing + known + len(others), passing, known, len(others), len(saved["findings"]))


def main() -> None:
    sweep()
    cold()
    growth()
    quick_suite()
