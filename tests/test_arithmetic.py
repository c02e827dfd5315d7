"""Declared arithmetic, on kernels that imitate a device in numpy: the honest ones pass, and no others."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx_text import block

from opdiff.config.named_backends import NamedBackend
from opdiff.core.errors import UsageError
from opdiff.core.outcome import Outcome
from opdiff.core.placement import PlacedNode
from opdiff.core.verdicts import Symptom, Verdict
from opdiff.diagnosis.findings import findings_in
from opdiff.ops.discovery import discover
from opdiff.ops.expected import problem_of
from opdiff.ops.rejudge import rejudge
from opdiff.ops.runner import SharedInputs, Trial
from opdiff.ops.settings import Settings
from opdiff.ops.verdict import Judge
from opdiff.worker.target import Target

HALF = np.float16


def trial_of(check_id, arithmetic, kernel, nodes=()):
    (check,) = Settings().select([f"{check_id}/onnxruntime"])
    named = NamedBackend("device", "onnxruntime", (), (), (arithmetic,), None, "")
    check = type(check)(**{**vars(check), "target": Target("device", discover().backends["onnxruntime"], named=named)})
    problem = problem_of(check.case, check.variant, check.dtype)
    sample = SharedInputs(problem, problem.inputs(check.input_class, 0))
    with np.errstate(all="ignore"):
        output = kernel(*problem.operands(sample.inputs)).astype(check.dtype)
    return Trial(check, sample, Outcome([output], nodes))


def judged(check_id, arithmetic, kernel, tolerances=(), nodes=()):
    judge = Judge(Settings(tolerance_files=tolerances).tolerances, keep_evidence=True)
    return judge(trial_of(check_id, arithmetic, kernel, nodes))


def in_half_sums(a, b):
    total = np.zeros((a @ b).shape, HALF)
    for k in range(a.shape[-1]):
        total = (total + a[..., k, None].astype("float32") * b[..., k, None, :]).astype(HALF)
    return total


def cut_to(bits):
    def cut(x):
        return (x.view(np.uint32) & np.uint32(0xFFFFFFFF << (23 - bits) & 0xFFFFFFFF)).view(np.float32)

    return lambda a, b: cut(a).astype("float64") @ cut(b)


def half_sigmoid(x):
    return 1 / (1 + np.exp(-x.astype(HALF)))


@pytest.mark.parametrize(
    ("check_id", "arithmetic", "kernel"),
    [
        ("sigmoid/3x347.normal/float32", "qnn-htp", half_sigmoid),
        ("matmul/long.normal/float16", "half-sums", in_half_sums),
        ("matmul/batched.large/float16", "half-sums", in_half_sums),
        ("matmul/long.normal/float32", "tf32", cut_to(10)),
        ("matmul/outer.normal/float32", "tf32", cut_to(10)),
        ("matmul/batched.positive/float32", "tf32", cut_to(10)),
        ("log/3x347.near-one/float32", "wgsl", lambda x: np.log(x.astype("float64")) + 4e-7),
        ("sin/3x347.normal/float32", "wgsl", lambda x: np.sin(x) + 4e-4),
        ("neg/3x347.wide/float32", "qnn-htp", lambda x: -x.astype(HALF)),
        ("mul/3x347.wide/float16", "xnnpack-arm", lambda a, b: np.where(abs(a * b) < 6.1e-5, 0, a * b)),
    ],
)
def test_what_a_device_declares_passes_there_and_nowhere_else(check_id, arithmetic, kernel):
    assert judged(check_id, arithmetic, kernel).verdict is Verdict.PASS
    assert judged(check_id, "ieee", kernel).verdict is Verdict.MISMATCH


@pytest.mark.parametrize(
    ("check_id", "arithmetic", "kernel"),
    [
        ("sigmoid/3x347.normal/float32", "qnn-htp", lambda x: half_sigmoid(x) * HALF(1.004)),
        ("matmul/long.normal/float16", "qnn-htp", in_half_sums),
        ("matmul/long.normal/float32", "tf32", cut_to(7)),
        ("matmul/long.normal/float32", "half-sums", in_half_sums),
        ("sigmoid/3x347.normal/float32", "tf32", half_sigmoid),
        ("sigmoid/3x347.normal/float32", "wgsl", half_sigmoid),
        ("log/3x347.near-one/float32", "wgsl", lambda x: np.log(x.astype("float64")) + 1e-6),
        ("sin/3x347.normal/float32", "wgsl", lambda x: np.sin(x) + 6e-4),
    ],
)
def test_an_arithmetic_is_no_wider_than_it_says(check_id, arithmetic, kernel):
    assert judged(check_id, arithmetic, kernel).verdict is Verdict.MISMATCH


@pytest.mark.parametrize(
    ("value", "is_right"), [(65504, True), (np.inf, True), (np.nan, True), (-0.0, False), (6e4, False)]
)
def test_without_infinity_an_overflow_is_huge_or_nan(value, is_right):
    result = judged("exp/3x347.offset/float16", "qnn-htp", lambda x: np.full(x.shape, value))
    assert result.verdict is (Verdict.PASS if is_right else Verdict.MISMATCH)


def test_inputs_that_a_device_excludes_are_no_pass_and_excuse_no_other_element():
    right = judged("relu/3x347.nan/float16", "qnn-htp", lambda x: np.where(np.isnan(x), 7, np.maximum(x, 0)))
    assert right.verdict is Verdict.NOT_JUDGED
    assert "outside the domain" in right.message
    assert judged("relu/3x347.nan/float16", "qnn-htp", abs).verdict is Verdict.MISMATCH
    assert judged("neg/3x347.huge/float32", "qnn-htp", lambda x: -x).is_outside_domain


def test_a_tolerance_does_not_multiply_the_slack(project):
    wide = project("wide.yaml", "overrides: [{op: matmul, dtype: float32, stol: 1.0e-4}]")
    assert judged("matmul/long.normal/float32", "tf32", cut_to(7), [wide]).verdict is Verdict.MISMATCH


@pytest.mark.parametrize(
    ("selector", "verdict"),
    [
        ("dtype: float16", Verdict.PASS),
        ("dtype: float32, backend: onnxruntime", Verdict.PASS),
        ("dtype: float16, format: onnx", Verdict.PASS),
        ("dtype: float16, format: torch", Verdict.MISMATCH),
    ],
)
def test_overrides_reach_a_device_that_narrows(project, selector, verdict):
    own = project("own.yaml", f"overrides: [{{op: sigmoid, {selector}, atol: 0.02}}]")
    assert judged("sigmoid/3x347.normal/float32", "qnn-htp", lambda x: half_sigmoid(x) + 0.01, [own]).verdict is verdict


def test_a_saved_result_keeps_its_slack(project):
    result = judged("matmul/long.normal/float32", "tf32", cut_to(10))
    tighter = project("tighter.yaml", "dtypes: {float32: {stol: 1.0e-6}}")
    again = rejudge(result, Judge(Settings(tolerance_files=[tighter]).tolerances))
    assert again.verdict is Verdict.PASS
    assert again.used == pytest.approx(judged("matmul/long.normal/float32", "tf32", cut_to(10), [tighter]).used)


def test_a_run_that_was_saved_under_the_old_tf32_override_still_passes(cli, project):
    cli("run", "matmul/long.normal/float32/onnxruntime", "--json", "run.json")
    saved = json.loads(Path("run.json").read_text())
    (check,) = saved["checks"]
    del check["arithmetic"]
    check |= {"backend": "torch-cuda:tf32=on", "id": "matmul/long.normal/float32/torch-cuda:tf32=on"}
    check["evidence"]["witnesses"][0]["points"] = [[1e-3, 1.0, 1.0]]
    assert cli("judge", project("old.json", json.dumps(saved))).verdicts == {"pass"}


def test_a_missing_kernel_is_apart_from_wrong_values():
    on_the_cpu, on_the_gpu = PlacedNode("a", "A", "cpu", "float32", True), PlacedNode("b", "B", "gpu", "float32")
    whole = judged("neg/3x347.normal/float32", "ieee", abs, nodes=[on_the_cpu])
    partly = judged("neg/3x347.normal/float32", "ieee", abs, nodes=[on_the_cpu, on_the_gpu])
    assert (whole.verdict, whole.symptoms) == (Verdict.FALLBACK, ())
    assert (partly.verdict, partly.symptoms) == (Verdict.FALLBACK, (Symptom.VALUE,))
    assert [finding.harm.is_wrong_output for finding in findings_in([whole, partly])] == [True, False]


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ("{computes_on: float16}", "computes_in"),
        ("{computes_in: int8}", "int8"),
        ("{special_values: no}", "special_values"),
        ("{sums_in: {product: float16}}", "products"),
        ("{float16: {functions: {sin: {within: [3, -3]}}}}", "lower end"),
        ("{functions: {exp: {ulps: -1}}}", "not negative"),
    ],
)
def test_a_mistake_in_an_arithmetic_names_its_line(project, entry, complaint):
    own = project("own.yaml", f"arithmetic:\n  mine: {entry}\n")
    with pytest.raises(UsageError, match=rf"own.yaml:2: .*{complaint}"):
        _ = Settings(tolerance_files=[own]).tolerances


NARROWING = "y.astype(np.float16) if y.dtype == np.float32 else y"
NPU = """
    backends:
      npu: {backend: faulty, arithmetic: qnn-htp, simulator: numpy}
    """


def test_a_named_backend_declares_its_arithmetic_and_its_simulator(cli, project, faulty):
    faulty(NARROWING)
    project("backends.yaml", NPU)
    ran = cli("run", "tanh", "-b", "npu", "-d", "float32", "--against", "onnxruntime")
    assert ran.status == 0, ran.out
    assert "npu ran on a simulator (numpy)" in ran.out
    assert "outside its domain" in ran.out
    project("backends.yaml", NPU.replace("qnn-htp", "qnn"))
    assert "qnn-htp" in cli("run", "tanh", "-b", "npu").err


def test_a_model_is_judged_under_the_arithmetic(cli, project, faulty):
    block("model.onnx")
    project("backends.yaml", NPU)
    faulty(NARROWING)
    ran = cli("model", "model.onnx", "-b", "npu")
    assert ran.status == 0, ran.out
    assert cli("model", "model.onnx", "-b", "faulty").status == 1
    faulty("y * 1.02 if y.dtype == np.float32 else y")
    assert cli("model", "model.onnx", "-b", "npu").status == 1


def test_the_audit_names_the_faults_that_an_arithmetic_lets_through(cli):
    ran = cli("audit", "matmul", "--suite", "quick", "-d", "float16", "-b", "onnxruntime", "--seeds", "1")
    (score,) = ran.data["scores"]
    assert "half-sums" in score["faults"]["half_accumulator"]["missed_under"]
    assert score["faults"]["all_zeros"]["missed_under"] == []
    assert "missed under the arithmetic half-sums" in ran.out


@pytest.mark.parametrize(
    ("label", "names"),
    [
        ("torch-cuda", ()),
        ("torch-cuda:reduced=on,tf32=on", ("tf32", "reduced-sums")),
        ("inductor-cuda", ("flush-to-zero",)),
        ("onnxruntime-tensorrt", ("flush-to-zero", "half-sums")),
        ("tensorrt:tf32=on", ("flush-to-zero", "half-sums", "tf32")),
        ("xla-gpu:tf32=on", ("flush-to-zero", "tf32")),
    ],
)
def test_the_nvidia_backends_name_their_arithmetic(label, names):
    assert Settings([label]).plan.targets[0].arithmetic_names({}, ()) == names


def test_what_the_format_causes_holds_for_its_gpu_backends_too():
    settings = Settings()
    find, known = settings.tolerances.find, Judge(settings.tolerances, settings.known_issues).known_issues
    assert find("gelu", "tensorflow-gpu", "float16").stol == find("gelu", "tensorflow", "float16").stol > 1e-4
    assert find("attention", "onnxruntime-cuda", "float16").stol > 1e-4
    assert find("attention", "tensorrt:route=native", "float16").stol < 1e-4
    assert known.covering("nms/six-boxes/float16/xla-gpu", ["xla-gpu"], {"tensorflow": "2.22.1"})
    assert not known.covering("nms/six-boxes/float32/litert-mine", ["litert-mine"], {"ai-edge-litert": "2.4.1"})
