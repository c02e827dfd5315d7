"""`opdiff audit`, `tune` and `judge`."""

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opdiff.config import tolerances, yaml_file
from opdiff.core.tolerance import Tolerance
from opdiff.core.verdicts import Symptom
from opdiff.judge.elements import Errors
from opdiff.judge.evidence import witnesses_of
from opdiff.ops.tuning.proposals import Proposal, with_overrides

CHECKS = ("third", "-b", "torch", "-d", "float32")


@pytest.fixture
def third(project):
    """y = x / 3, with a kernel that is off by a chosen share on every CPU."""

    def write(off_by):
        project(
            "cases/third.py",
            f"""
            from opdiff import Case, Exact, Variant, inputs

            case = Case("third", lambda x: Exact(x / 3, x / 3), [Variant("v", x=inputs.tensor(200))], [inputs.normal])
            case.torch(lambda torch, x: (x.double() / 3 * (1 + {off_by})).to(x.dtype))
            case.faults.update(short_constant=lambda torch, x: x * 0.3333, harmless=lambda torch, x: x * 0.333333333333)
            """,
        )

    return write


amounts = st.sampled_from([0.0, 1e-30, 1e-7, 1e-3, 1.0, 1e20]) | st.floats(1e-9, 10)


@given(st.lists(st.tuples(amounts, amounts, amounts, amounts), min_size=1, max_size=40), amounts, amounts, amounts)
def test_the_kept_elements_give_the_worst_share_under_any_tolerance(elements, atol, rtol, stol):
    error, exact, scale, slack = np.array(elements).T
    errors = Errors("float32", exact + error, exact, error, scale, np.zeros(len(error)), slack=slack)
    tolerance = Tolerance(atol, rtol, stol, "test")
    kept = witnesses_of(errors, Symptom.VALUE, Tolerance(0, 0, 0, ""))
    assert kept.used(tolerance) == pytest.approx(errors.used(tolerance).max(), rel=1e-9)


def test_a_saved_run_is_judged_again_without_its_case_or_any_runtime(cli, third, project, tmp_path):
    third(1e-5)
    assert cli("run", *CHECKS, "--json", "gpu.json").status == 1
    (tmp_path / "cases/third.py").unlink()
    assert cli("judge", "gpu.json").status == 1
    project("tolerances.yaml", "overrides: [{op: third, stol: 2e-5}]")
    command = [sys.executable, "-X", "importtime", "-m", "opdiff", "judge", "gpu.json", "--json", "again.json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "matches no check" not in done.stdout
    assert not {"torch", "onnxruntime"} & {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    project("tolerances.yaml", "overrides: [{op: third, stol: 5e-6}]")
    (check,) = cli("judge", "again.json").checks.values()
    assert (check["verdict"], check["used"]) == ("mismatch", pytest.approx(1e-5 / 5.12e-6, rel=0.02))


def test_no_new_tolerance_excuses_a_saved_nan(cli, third, project):
    third("torch.nan")
    cli("run", *CHECKS, "--json", "saved.json")
    project("tolerances.yaml", "dtypes: {float32: {atol: 1e30}}")
    assert cli("judge", "saved.json").verdicts == {"mismatch"}
    assert "no tolerance excuses" in cli("tune", "--from", "saved.json").out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format": 2, "checks": 1}', "is in format 2, and this opdiff reads format 1"),
        ('{"format": 1, "checks": [{"id": "x"', "truncated"),
        ('{"format": 1}', "it has no checks"),
        ('{"format": 1, "checks": [{"id": "x"}]}', "missing required field"),
        ("[]", "is not a run"),
    ],
)
def test_a_file_that_is_no_saved_run_is_refused(cli, project, content, message):
    ran = cli("judge", project("saved.json", content))
    assert ran.status == 2, ran.err
    assert message in ran.err


@pytest.mark.slow
def test_the_audit_counts_faults_false_alarms_and_loose_checks(cli, third, project):
    third(0)
    ran = cli("audit", "third", "-b", "torch", "-d", "float32,float16")
    single, half = ran.data["scores"]
    assert ran.status == 0
    assert single["faults"]["short_constant"]["caught_by"] == ["opdiff", "torch.testing", "Polygraphy"]
    assert single["faults"]["harmless"] == half["faults"]["short_constant"]
    assert single["faults"]["harmless"] == {
        "caught_by": [],
        "below_rounding": True,
        "missed_on": [],
        "missed_under": [],
    }
    assert ran.data["totals"]["opdiff"] == {"faults": 7, "caught": 7, "correct_runs": 6, "false_alarms": 0, "loose": 0}
    project("tolerances.yaml", "overrides: [{op: third, backend: torch, rtol: 1e-3}]")
    assert "short_constant on torch" in cli("audit", *CHECKS).out
    project("tolerances.yaml", "dtypes: {float32: {atol: 10}}")
    ran = cli("audit", *CHECKS)
    assert (ran.status, ran.data["totals"]["opdiff"]["caught"]) == (1, 0)
    assert "third/v.normal/float32" in ran.out.partition("so loose")[2]
    project("tolerances.yaml", "dtypes: {float32: {rtol: 0, stol: 0}}")
    assert cli("audit", *CHECKS).data["totals"]["opdiff"]["false_alarms"] == 3


@pytest.mark.slow
def test_tune_loosens_only_when_asked_with_headroom_and_keeps_the_comments(cli, third, project):
    third(1e-5)
    text = "# ours\ndtypes:\n  float16: {rtol: 1e-3}   # why\n"
    path = project("tolerances.yaml", text)
    unasked = cli("tune", *CHECKS, "--write")
    assert unasked.status == 1
    assert "pass --loosen" in unasked.out
    ran = cli("tune", *CHECKS, "--loosen")
    assert (ran.status, path.read_text()) == (0, text)
    assert '+  - {op: third, backend: torch, dtype: float32, stol: 2.0e-05, reason: "LOOSER: ' in ran.out
    assert cli("tune", *CHECKS, "--loosen", "--write").status == 0
    assert path.read_text().startswith(text)
    assert cli("run", *CHECKS, "--seed", 99).status == 0
    assert "nothing to change" in cli("tune", *CHECKS).out


def test_tune_does_not_loosen_for_a_half_precision_accumulator(cli, faulty, tmp_path):
    faulty("np.cumsum(x, -1, dtype=np.float16)")
    ran = cli("tune", "cum_sum/rows.normal", "-b", "faulty", "-d", "float16", "--seeds", 2, "--loosen", "--write")
    assert ran.status == 1
    assert "would let these faults through" in ran.out
    assert not (tmp_path / "tolerances.yaml").exists()


def test_tune_tightens(cli, third):
    third(0)
    (proposal,) = cli("tune", *CHECKS, "--write").data["proposals"]
    assert proposal["values"] == {"stol": 1.2e-7}
    assert cli("run", *CHECKS, "--seed", 99).status == 0


@pytest.mark.slow
def test_tune_refuses_to_let_a_seeded_fault_through(cli, third, tmp_path):
    third(-1e-4)
    cli("run", *CHECKS, "--json", "saved.json")
    for words in (CHECKS, ("--from", "saved.json")):
        ran = cli("tune", *words, "--loosen", "--write")
        assert ran.status == 1
        assert "looks like a bug" in ran.out
        assert "short_constant" in ran.out
    assert not (tmp_path / "tolerances.yaml").exists()


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# only a comment",
        "\ufeff# a\r\noverrides: []  # b\r\n",
        "overrides:\n# later\ndtypes: {float32: {atol: 1}}",
        "overrides:\n- op: gelu  # a\n  atol: 1\n  reason: >\n    long\n\n# b\ndtypes: {float32: {atol: 1}}\n",
        "---\noverrides:\n    -   {op: gelu, atol: 1}\n    # - {op: nms}\n",
        "overrides: [{op: gelu, atol: 1}]  # a\n",
    ],
)
def test_written_entries_come_last_and_change_nothing_else(text):
    def entries(text):
        return [(e.op, e.backend, dict(e.values)) for e in tolerances.entries_in(yaml_file.parse(text.encode(), "f"))]

    def comments(text):
        return [line.partition("#")[2] for line in text.split("\n") if "#" in line]

    def entry(stol):
        return Proposal("gelu", "litert:kernels=reference", "float32", {"stol": stol}, "measured on 2 seeds").entry

    after = with_overrides(with_overrides(text, [entry(1e-3)]), [entry(2e-5)])
    assert entries(after)[: len(entries(text))] == entries(text)
    assert entries(after)[-1] == (("gelu",), ("litert:kernels=reference",), {"stol": 2e-5})
    added = 2 if "[{" in text else 1  # the second entry replaces the first, except in a list in brackets
    assert len(entries(after)) == len(entries(text)) + added
    assert comments(after) == comments(text)
    assert ("\r\n" in text) == (after.count("\n") == after.count("\r\n"))


def test_a_saved_run_opens_whole(cli, tmp_path):
    cli("run", "nms/six-boxes", "softmax/rows.nan", "-b", "onnxruntime", "-b", "openvino", "--json", "saved.json")
    assert cli("judge", "saved.json").data["checks"] == json.loads((tmp_path / "saved.json").read_text())["checks"]
