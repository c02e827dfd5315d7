"""The bundled cases as a whole."""

from functools import cache
from importlib import import_module
from pathlib import Path

import pytest

from conftest import SIMULATED, full_suite_of
from opdiff.config import patterns
from opdiff.core import dtypes
from opdiff.core.check_id import CheckId, suite_of
from opdiff.core.outcome import Failure
from opdiff.ops.expected import problem_of
from opdiff.ops.plan import graphs_of
from opdiff.ops.runner import blueprint_of
from opdiff.ops.settings import Settings
from opdiff.ops.tuning.audit import score_faults
from opdiff.ops.verdict import Judge

SETTINGS = Settings()
CASES = SETTINGS.catalog.cases
# docs/tolerances.md lists them.
MISSED = {("erf", "float16", "tanh_approximation")}


def test_the_quick_suite_touches_every_case():
    assert {check.case.name for check in SETTINGS.select([])} == CASES.keys()
    assert len(CASES) >= 70


@pytest.mark.parametrize("op", CASES)
def test_every_graph_is_valid_onnx_or_has_a_dtype_that_onnx_lacks(op):
    case = CASES[op]
    built = [
        blueprint_of(problem_of(case, *graph), "onnx")
        for graph in graphs_of(case, True)
        if case.builder("onnx", graph[0])
    ]
    assert built
    assert [one.message for one in built if isinstance(one, Failure) and one.verdict != "unsupported"] == []


@pytest.mark.parametrize("op", CASES)
@pytest.mark.slow
def test_seeded_faults_are_caught(op):
    case = CASES[op]
    scores = [
        score_faults(case, dtype, True, Judge(SETTINGS.tolerances), [])
        for dtype in case.dtypes
        if dtype in dtypes.NAMES
    ]
    faults = [(score.dtype, name, fault) for score in scores for name, fault in score.faults.items()]
    assert {(op, dtype, name) for dtype, name, fault in faults if fault.missed} <= MISSED
    assert case.faults
    assert {name for _, name, fault in faults if "opdiff" in fault.caught_by} >= case.faults.keys()


# One of each kind of bug that the pinned runtimes are known to have, on any CPU.
@pytest.mark.parametrize(
    ("check", "symptom"),
    [
        ("decomposed_layer_norm/axes-dropped.normal/float32/onnxruntime", "value"),
        ("reduce_log_sum_exp/rows.masked-negative/float32/onnxruntime", "inf"),
        ("max_pool/dilated-same.normal/float32/onnxruntime", "shape"),
        ("relu_clip/pattern.normal/float64/onnxruntime", None),
        ("cast_pair/through-float16.huge/float32/openvino", "lost-inf"),
        ("add/3x347.past-2e31/int64/openvino", "value"),
        ("resize/cubic-antialias.normal/float32/openvino", "value"),
    ],
)
def test_real_bugs_are_found_and_known(cli, check, symptom):
    (result,) = cli("run", check).checks.values()
    assert result["verdict"] == ("mismatch" if symptom else "error")
    assert symptom is None or symptom in result["symptoms"]
    assert result["known_issue"] or result["symptoms"][1:], result["exceeds"]  # another CPU may add a bug of its own


def test_what_onnx_leaves_open_is_no_mismatch(cli):
    checks = [
        "clip/no-upper.inf/float32",
        "reduce_max/rows.nan/float32",
        "relu/3x347.nan/float32",
        "sub/3x347.full-range/uint8",
    ]
    ran = cli("run", *checks, "-b", "onnxruntime", "-b", "openvino", "--no-known-issues")
    assert ran.verdicts <= {"pass", "mismatch"}
    for name, check in ran.checks.items():
        left_open = {"value"} if "uint8" in name else {"lost-nan", "lost-inf", "inf"}
        assert left_open.isdisjoint(check["symptoms"]), name


def test_verdicts_do_not_depend_on_the_order(cli):
    ops = ["top_k", "conv", "hardmax", "exp"]
    runs = [cli("run", *order, "-b", "onnxruntime", "-b", "openvino").checks for order in (ops, ops[::-1])]
    first, second = ({key: (c["verdict"], c["used"], c["message"]) for key, c in run.items()} for run in runs)
    assert first == second


def test_the_full_suite_tries_every_half_value_and_reports_ulps(cli, project):
    project(
        "backends/rounded.py",
        """
        from opdiff.backends.torch import Torch, from_torch, to_torch
        from opdiff.worker.backend import Program

        class Root(Program):
            def run(self, inputs):
                x = to_torch(inputs[0])
                return [from_torch(x.double().sqrt().to(x.dtype))]

        class Rounded(Torch):
            name = "rounded"

            def build(self, model, options):
                return Root()
        """,
    )
    ran = cli("run", "sqrt/every-value", "-b", "rounded")
    assert [(check["dtype"], check["elements"]) for check in ran.checks.values()] == [
        ("float16", 2**16),
        ("bfloat16", 2**16),
    ]
    assert all(0.49 < check["max_ulps"] < 1 for check in ran.checks.values())
    assert "worst error in ulps" in ran.out


def test_the_known_issues_page_is_current(cli):
    page = Path(__file__).parent.parent / "docs/known-issues.md"
    assert cli("list", "--issues").out == page.read_text(), "run make docs"


def known_patterns(suite):
    every = (pattern for issue in SETTINGS.known_issues for pattern in issue.checks)
    return [pattern for pattern in every if suite_of(CheckId.parse(pattern).part) == suite]


@pytest.mark.slow
@pytest.mark.parametrize(("suite", "backend"), [("onnx", "onnxruntime"), ("opinfo", "inductor")])
def test_each_pattern_of_a_known_issue_names_borrowed_checks_that_exist(suite, backend):
    settings = Settings([backend], suite=suite)
    assert known_patterns(suite)
    ids_of = cache(lambda op: [check.id for check in settings.select([op])])
    for pattern in known_patterns(suite):
        on_any_backend = pattern.rpartition("/")[0] + "/*"
        for op in patterns.alternatives(pattern.partition("/")[0]):
            assert any(patterns.matches((on_any_backend,), check_id) for check_id in ids_of(op)), (op, pattern)


def test_each_pattern_of_a_known_issue_names_checks_that_exist():
    ids = {}
    for check in (*full_suite_of(), *full_suite_of((*SIMULATED, "torch-cuda", "inductor-cuda"))):
        ids.setdefault(check.case.name, []).append(check.id)
    for pattern in known_patterns(suite=None):
        for op in patterns.alternatives(pattern.partition("/")[0]):
            assert any(patterns.matches((pattern,), check_id) for check_id in ids[op]), pattern


def test_every_case_is_importable_by_its_own_name():
    for name, case in Settings().catalog.cases.items():
        if case.is_bundled:
            assert getattr(import_module(f"opdiff.cases.{name}"), name) is case
