"""A known issue covers its own bug and no other, whether it is shipped, written by hand or accepted."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from conftest import SIMULATED, full_suite_of
from opdiff.config import known_issues, patterns, yaml_file
from opdiff.core import dtypes
from opdiff.core.outcome import Outcome
from opdiff.ops.causes.checks import diagnosed
from opdiff.ops.expected import problem_of
from opdiff.ops.runner import SharedInputs, Trial
from opdiff.ops.settings import Settings
from opdiff.ops.verdict import Judge

SHIPPED = known_issues.load([yaml_file.BUNDLED / "known-issues.yaml"])


LEAVE_NO_DIGIT_RIGHT = {
    *("qnn-exp-range", "qnn-squares-saturate", "qnn-negative-indices", "qnn-integer-casts", "qnn-int64-as-int32"),
    *("qnn-integers-through-floats", "litert-gpu-half-sums-overflow", "litert-gpu-integer-casts-saturate"),
}
"""On some inputs these bugs give values that fit no pattern, so no bound can tell them from noise."""


def is_a_simulators(issue):
    return issue.name.startswith(("qnn-", "webgpu-", "litert-gpu-", "executorch-"))


def backends_of(issue):
    if issue.name.startswith(("torch-cuda-", "inductor-cuda-")):
        return ("torch-cuda", "inductor-cuda")
    return SIMULATED if is_a_simulators(issue) else ()


@cache
def tolerances():
    return Settings().tolerances


def wrong_outputs(kind, sample):
    rng = np.random.default_rng(0)
    makers = {"zeros": np.zeros, "sevens": lambda shape: np.full(shape, 7), "noise": lambda s: rng.normal(0, 30, s)}
    stored = ["int64" if exact.dtype == "index" else exact.dtype for exact in sample.expected]
    return [dtypes.cast(makers[kind](exact.value.shape), dtype) for exact, dtype in zip(sample.expected, stored)]


@pytest.mark.parametrize(
    "issue",
    [
        pytest.param(issue, id=issue.name, marks=[pytest.mark.simulator] if is_a_simulators(issue) else [])
        for issue in SHIPPED
        if any(scope.bounds.symptoms for scope in issue.scopes)
    ],
)
@pytest.mark.slow
def test_no_shipped_entry_covers_zeros_or_garbage(issue):
    """On one check of each glob. Left out are the checks on which the bug itself gives such an output."""
    checks = full_suite_of(backends_of(issue))
    # Our outcomes have no version and no hardware.
    anywhere = replace(issue, versions={}, cpu_has=frozenset(), cpu_lacks=frozenset(), gpu=())
    judge = Judge(tolerances(), [anywhere])
    own = [check for check in checks if patterns.matches(tuple(issue.checks), check.id)]
    constant_scopes = [scope for scope in issue.scopes if scope.bounds.patterns & {"zeros", "constant"}]
    constant = tuple(glob for scope in constant_scopes for glob in scope.checks)
    tried = 0
    for glob in issue.checks:
        for check in (check for check in own if patterns.matches((glob,), check.id)):
            problem = problem_of(check.case, check.variant, check.dtype)
            sample = SharedInputs(problem, problem.inputs(check.input_class, 0))
            exact = sample.expected[0].value
            if np.isnan(exact).all() or (exact.size == 1 and "cancelling" in check.id):
                continue  # any number is what a lost NaN, or one sum that keeps no digit, looks like
            kinds = [] if patterns.matches(constant, check.id) else ["zeros", "sevens"]
            if issue.name not in LEAVE_NO_DIGIT_RIGHT:
                kinds.append("noise")
            elif not exact.any():
                continue
            for kind in kinds:
                result = diagnosed(Trial(check, sample, Outcome(wrong_outputs(kind, sample))), judge)
                assert judge.known_issues.lists(result)
                assert result.known_issue is None, (check.id, kind)
                tried += result.verdict.wrong
            break
    assert tried


RUN = ("run", "neg/3x347.{normal,wide,nan}", "abs/3x347.small", "-b", "faulty", "-d", "float32,int32")
UNBOUNDED = "issues: [{name: n, cause: c, checks: '{neg,abs}/*/*/faulty', verdict: mismatch, symptoms: [value, nan], \
versions: {onnxruntime: '>1'}}]"
FIRST_FEW = "(np.arange(y.size) < 20).reshape(y.shape)"


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ("y * 1.01", 0),
        (f"np.where({FIRST_FEW}, y * 0, y)", 0),
        ("y * 0", 1),
        ("-y", 1),
        ("y * 0 + rng.normal(0, 3, y.shape)", 1),
        ("y * np.nan if y.dtype.kind == 'f' else y", 1),
        (f"np.where({FIRST_FEW}, y + 1e6, y)", 1),
    ],
)
def test_an_entry_without_bounds_covers_only_errors_that_are_small_or_few(cli, project, faulty, change, status):
    project("known-issues.yaml", UNBOUNDED)
    faulty(change)
    ran = cli(*RUN)
    assert ran.status == status, ran.out
    assert ("exceeds    the known issue n" in ran.out) == bool(status)


ACCEPTED = f"np.where({FIRST_FEW}, y + 2 + x % 3, y)"
WORSE_OR_DIFFERENT = [
    f"np.where({FIRST_FEW}, y + 4 + x % 3 * 2, y)",
    ACCEPTED.replace("< 20", "< 60"),
    f"np.where({FIRST_FEW}, y * np.nan if y.dtype.kind == 'f' else y, y)",
    "y * 1.00001",
    "fail(RuntimeError('broken'))",
]


def test_an_accepted_run_passes_and_a_worse_or_different_one_does_not(cli, project, faulty):
    before = "# ours\r\nissues:  # none yet\r\n\r\n# the end\r\nformat: 1\r\n"
    path = project("known-issues.yaml", before.encode())
    faulty(ACCEPTED)
    assert cli(*RUN, "--json", "run.json").status == 1
    assert cli("accept", "run.json").status == 0
    after = path.read_bytes().decode()
    assert after.startswith("# ours\r\nissues:  # none yet\r\n")
    assert after.endswith("\r\n\r\n# the end\r\nformat: 1\r\n")
    assert cli("judge", "run.json").status == 0
    assert cli(*RUN).status == 0
    assert "nothing new to accept" in cli("accept", "run.json").out
    assert cli("run", "neg/3x347.tiny", "-b", "faulty", "-d", "float32").status == 1
    for change in WORSE_OR_DIFFERENT:
        faulty(change)
        assert cli(*RUN).status == 1, change


def test_an_accepted_entry_holds_for_its_own_versions_and_hardware(cli, faulty):
    faulty(ACCEPTED)
    cli(*RUN, "--json", "run.json")
    saved = json.loads(Path("run.json").read_text())
    saved["environment"]["cpu_features"] = ["x86_64", "avx"]
    Path("run.json").write_text(json.dumps(saved))
    assert cli("accept", "run.json").status == 0
    version = saved["checks"][0]["versions"]["onnxruntime"]
    for old, new in ((f'"{version}"', '"99.0"'), ('"avx"', '"avx", "avx2"'), ('"x86_64", "avx"', '"aarch64"')):
        Path("other.json").write_text(json.dumps(saved).replace(old, new))
        assert cli("judge", "other.json").status == 1, new


def test_an_accepted_error_is_that_error_only_and_its_text_stays_text(cli, faulty):
    faulty("fail(RuntimeError(f'node_{id(y)} in /home/me/x.cc: #bad [a]: {{b}} \"c\"\\\\n- name: d'))")
    cli(*RUN, "--json", "run.json")
    assert cli("accept", "run.json").status == 0
    assert "/home/me" not in Path("known-issues.yaml").read_text()
    assert cli(*RUN).status == 0
    faulty("fail(RuntimeError('out of range'))")
    assert cli(*RUN).status == 1


def test_a_run_from_another_machine_is_accepted_without_its_backend(cli, faulty):
    backend = faulty("y * 0")
    cli(*RUN, "--json", "run.json")
    backend.unlink()
    assert cli("accept", "run.json").status == 0
    assert cli("run", "neg/3x347.normal/float32/onnxruntime").status == 0


def test_a_difference_between_two_right_backends_can_be_accepted(cli, faulty):
    faulty("np.nextafter(y, y * 2)")
    words = ("run", "exp/3x347.normal/float32/faulty", "--against", "onnxruntime", "--bit-exact")
    assert cli(*words, "--json", "run.json").status == 1
    assert cli("accept", "run.json").status == 0
    assert cli(*words).status == 0


@pytest.mark.parametrize(
    ("accepted", "later"),
    [
        ("-y", "y * 1e-20"),
        ("np.roll(y, 1, -1)", "rng.permutation(y, axis=-1)"),
        ("fail(RuntimeError('CUDA error 2: no launch'))", "fail(RuntimeError('CUDA error 700: no launch'))"),
        ("fail(RuntimeError('no launch'))", "fail(RuntimeError('no launch: illegal memory access'))"),
        ("fail(RuntimeError('核が見つかりません'))", "fail(RuntimeError('メモリ不足'))"),
        ("y.reshape(-1)", "rng.normal(size=y.size)"),
    ],
)
def test_another_failure_of_the_same_size_is_not_accepted_with_it(cli, faulty, accepted, later):
    words = ("run", "neg/3x347.normal/float32/faulty")
    faulty(accepted)
    cli(*words, "--json", "old.json")
    assert cli("accept", "old.json").status == 0
    faulty(later)
    assert cli(*words, "--json", "new.json").status == 1


def test_a_known_dtype_hides_no_wrong_values(cli, project, faulty):
    project("known-issues.yaml", UNBOUNDED.replace("[value, nan]", "dtype"))
    for change, status in (("y", 0), ("y * 0", 1)):
        path = faulty(change)
        path.write_text(path.read_text().replace("astype(y.dtype)", "astype('float64')"))
        assert cli("run", "neg/3x347.normal/float32/faulty").status == status


def test_judge_does_not_trust_a_share_that_was_counted_under_a_looser_tolerance(cli, project, faulty):
    faulty(f"y * 1.00001 + {FIRST_FEW} / 100")
    project("known-issues.yaml", UNBOUNDED.replace("verdict:", "share: 0.1, verdict:"))
    loose = project("tolerances.yaml", "overrides: [{op: neg, rtol: 1e-4}]")
    assert cli("run", "neg/3x347.normal/float32/faulty", "--json", "run.json").status == 0
    loose.unlink()
    assert cli("judge", "run.json").status == 1
