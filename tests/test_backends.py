"""Each bundled backend on its real runtime."""

import os
import shutil
import subprocess
import sys

import pytest

ALL_FORMATS = """
    double.onnx(lambda op, x: op.Add(x, x))
    double.torch(lambda torch, x: x + x)
    double.tensorflow(lambda tf, x: x + x)
"""


def test_every_backend_runs_and_says_what_ran(cli, double_case):
    double_case(ALL_FORMATS)
    checks = cli("run", "double").checks
    labels = {check["backend"] for check in checks.values()}
    assert labels == {
        *("torch", "onnxruntime", "onnxruntime:optimizer=off", "openvino"),
        *("tensorflow", "xla", "litert", "litert:kernels=reference"),
    }
    assert {check["verdict"] for check in checks.values()} == {"pass", "unsupported"}
    for label in labels:
        check = checks[f"double/v.normal/float32/{label}"]
        assert (check["verdict"], check["precision"]) == ("pass", "float32")
        assert check["versions"]
    assert checks["double/v.normal/float32/litert"]["device"] == "xnnpack"
    assert checks["double/v.normal/float32/litert:kernels=reference"]["device"] == "cpu"
    assert checks["double/v.normal/bfloat16/openvino"]["verdict"] == "pass"
    assert "bfloat16" in checks["double/v.normal/bfloat16/litert"]["message"]


@pytest.mark.skipif(not shutil.which("g++"), reason="inductor needs a C++ compiler")
def test_inductor_compiles_and_refuses_to_fall_back_to_eager(cli, double_case):
    double_case(ALL_FORMATS)
    double_case("double.torch(lambda torch, x: (torch._dynamo.graph_break(), x + x)[1])", name="breaks")
    checks = cli("run", "double", "breaks", "-b", "inductor", "-d", "float16", "--timeout", 600).checks
    compiled = checks["double/v.normal/float16/inductor"]
    assert (compiled["verdict"], compiled["precision"]) == ("pass", "float32")
    assert checks["breaks/v.normal/float16/inductor"]["verdict"] == "error"


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="ONNX Runtime has float16 kernels for Arm")
def test_the_matrix_shows_that_onnxruntime_ran_float16_in_float32(cli):
    ran = cli("run", "gelu", "-b", "onnxruntime", "-d", "float16")
    assert {check["precision"] for check in ran.checks.values()} == {"float32"}
    assert "(f32)" in next(line for line in ran.out.splitlines() if line.startswith("gelu"))


@pytest.mark.slow
def test_litert_pads_nms_and_an_unbounded_output_costs_one_check(cli):
    ran = cli("run", "nms", "-b", "litert", "--no-known-issues")
    assert ran.status == 1
    assert "the other 97 are zeros, so the output is padded with zeros to max_output_size" in ran.out
    assert ran.checks["nms/no-limit/float32/litert"]["verdict"] in ("crash", "error")
    assert ran.checks["nms/best-five.clustered/float32/litert"]["verdict"] == "pass"
    assert cli("run", "nms", "-b", "litert").status == 0


@pytest.mark.slow
def test_against_compares_two_backends_and_says_which_is_wrong(cli, double_case):
    double_case("double.onnx(lambda op, x: op.Neg(x))\ndouble.torch(lambda torch, x: x + x)")
    ran = cli("run", "double", "-b", "torch", "--against", "onnxruntime", "-d", "float32")
    assert (ran.status, ran.verdicts) == (1, {"mismatch"})
    padded = cli("run", "nms/six-boxes/float32/litert", "--against", "tensorflow", "--no-known-issues")
    assert "padded with zeros" in padded.out
    assert "litert is wrong and tensorflow is right" in padded.out
    swapped = cli("run", "nms/six-boxes/float32/tensorflow", "--against", "litert")
    assert swapped.status == 0, swapped.out
    assert "1 check against litert" in swapped.out


BUILDER_BUGS = {
    "raises": "def bug(library, x):\n    raise NotImplementedError('not supported yet')\n"
    "double.onnx(bug), double.torch(bug), double.tensorflow(bug)",
    "misspelt": "double.onnx(lambda op, x: op.Ad(x, x))\ndouble.torch(lambda torch, x: torch.ad(x, x))\n"
    "double.tensorflow(lambda tf, x: tf.ad(x, x))",
    "wrong_type": "double.onnx(lambda op, x: op.Reshape(x, [5.0]))\n"
    "double.torch(lambda torch, x: torch.softmax(x.int(), 0))\n"
    "double.tensorflow(lambda tf, x: tf.math.erf(tf.cast(x, 'int32')))",
}


@pytest.mark.slow
def test_a_builders_bug_is_an_error_and_never_unsupported(cli, double_case):
    for name, builders in BUILDER_BUGS.items():
        double_case(builders, name)
    ran = cli("run", *BUILDER_BUGS, "-d", "float32,float16")
    assert (ran.status, ran.verdicts) == (1, {"error"})
    assert "raises.py:" in ran.out


def test_what_a_format_or_a_converter_lacks_is_unsupported_in_its_words(cli):
    checks = cli("run", "nms/six-boxes/float16/onnxruntime", "gelu/erf-3x347.normal/float16/litert").checks
    onnx, litert = checks.values()
    assert onnx["verdict"] == litert["verdict"] == "unsupported"
    assert "does not take float16" in onnx["message"]
    assert "'tf.Erfc' op is neither a custom op nor a flex op" in litert["message"]


def test_no_runtime_opens_a_connection_or_leaves_an_identifier(project, double_case, tmp_path):
    double_case(ALL_FORMATS)
    hook = f"""
        import os, sys

        def refuse(event, arguments):
            telemetry = event == "import" and arguments[0] == "openvino_telemetry" and arguments[0] not in sys.modules
            unset = event == "import" and arguments[0] == "onnxruntime" and "ORT_DISABLE_TELEMETRY" not in os.environ
            if telemetry or unset or event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
                print(event, arguments[0], file=open({str(tmp_path / "attempts")!r}, "a"), flush=True)
                os._exit(9)

        sys.addaudithook(refuse)
        open({str(tmp_path / "watched")!r}, "a").write("x")
    """
    site = project("site/sitecustomize.py", hook).parent
    home = tmp_path / "home"
    home.mkdir()
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "PYTHONPATH": str(site)}
    status = subprocess.run(
        [sys.executable, "-m", "opdiff", "run", "double", "-d", "float32"], env=environment
    ).returncode
    assert not (tmp_path / "attempts").exists(), (tmp_path / "attempts").read_text()
    assert status == 0
    assert len((tmp_path / "watched").read_text()) >= 8  # the parent and each worker
    assert {path.name for path in home.rglob("*") if path.is_file()} <= {"keras.json"}
