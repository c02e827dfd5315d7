"""For machines that have the devices: `make gpu-test`. A backend that cannot run here skips, with its reason.

OPDIFF_HARDWARE names a backends.yaml. Its entries then stand in for their backends, and fail if they cannot run.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import opdiff
from opdiff.config import named_backends

pytestmark = [pytest.mark.hardware, pytest.mark.slow]
FLOAT = ("softmax/rows.normal", "matmul/batched.normal", "layer_norm/hidden.normal", "-d", "float32,float16")
NAMED_FILES = [Path(name).absolute() for name in [os.environ.get("OPDIFF_HARDWARE")] if name]
NAMED = named_backends.load(NAMED_FILES)


def targets(backend):
    """The named backends that stand for this one, or else the backend itself."""
    return [name for name, entry in NAMED.items() if entry.backend.partition(":")[0] == backend] or [backend]


def run(tmp_path, target, *words):
    command = [sys.executable, "-m", "opdiff", "run", *words, "-b", target, "--json", tmp_path / "run.json"]
    done = subprocess.run([*command, *(f"--backends={file}" for file in NAMED_FILES)], capture_output=True, text=True)
    assert (tmp_path / "run.json").exists(), done.stderr
    checks = json.loads((tmp_path / "run.json").read_text())["checks"]
    if checks[0]["verdict"] == "unavailable":
        is_named = target.partition(":")[0] in NAMED
        (pytest.fail if is_named else pytest.skip)(f"{target}: {checks[0]['message']}")
    return checks, done.stdout


PLAIN_OPS = [
    ("torch-cuda", "", "cuda", FLOAT),
    ("inductor-cuda", "", "cuda", FLOAT),
    ("onnxruntime-cuda", "", "cuda", FLOAT),
    ("onnxruntime-tensorrt", "", "tensorrt", FLOAT),
    ("tensorrt", "", "gpu", FLOAT),
    ("tensorrt", ":route=native", "gpu", FLOAT),
    ("tensorflow-gpu", "", "gpu", FLOAT),
    ("xla-gpu", "", "gpu", FLOAT),
    ("tensorrt-dla", "", "dla", ("max_pool/padded.normal", "-d", "float16")),
    ("tidl", "", "tidl", ("conv/padded-quantized.normal", "-d", "qint8,qint16")),
]


@pytest.mark.parametrize(
    ("target", "device", "words"),
    [
        pytest.param(name + options, device, words, id=name + options)
        for backend, options, device, words in PLAIN_OPS
        for name in targets(backend)
    ],
)
def test_plain_ops_pass_on_the_device(tmp_path, target, device, words):
    checks, printed = run(tmp_path, target, *words)
    assert {(check["verdict"], check["device"]) for check in checks} == {("pass", device)}, printed


@pytest.mark.parametrize("kernel", ["flash", "efficient", "cudnn", "math"])
@pytest.mark.parametrize("name", targets("torch-cuda"))
def test_each_attention_kernel_is_the_one_that_runs(tmp_path, name, kernel):
    (check,), printed = run(tmp_path, f"{name}:sdpa={kernel}", "attention/causal.normal/float16")
    if check["verdict"] == "unsupported":
        pytest.skip(check["message"])
    assert check["verdict"] == "pass", printed
    assert any({"math": "bmm"}.get(kernel, kernel) in node["op"] for node in check["nodes"])


@pytest.mark.parametrize("route", ["onnx", "native"])
@pytest.mark.parametrize("name", targets("tensorrt"))
def test_tensorrt_gives_nms_its_data_dependent_shape(tmp_path, name, route):
    (check,), printed = run(tmp_path, f"{name}:route={route}", "nms/six-boxes/float32")
    assert check["verdict"] == ("unsupported" if "tensorrt-rtx" in check["versions"] else "pass"), printed


@pytest.mark.parametrize("name", targets("tensorrt-dla"))
def test_the_dla_reports_a_layer_that_it_cannot_run(tmp_path, name):
    (check,), printed = run(tmp_path, name, "top_k/five.normal/float16")
    assert check["verdict"] == "fallback", printed


@pytest.mark.parametrize("name", targets("tensorrt-llm"))
def test_one_of_tensorrt_llms_routes_runs_swiglu(tmp_path, name):
    routes = [run(tmp_path, f"{name}:route={route}", "swiglu/rows.normal/float16") for route in ("functional", "torch")]
    assert {checks[0]["verdict"] for checks, _ in routes} - {"unsupported"} == {"pass"}, routes


def test_check_runs_a_kernel_on_the_gpu():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("torch has no GPU")
    assert opdiff.check("softmax", torch.softmax, "float16", device="cuda")
    assert not opdiff.check("softmax", lambda x, dim: torch.softmax(x.cpu(), dim), device="cuda")


def test_large_cuda_tensors_are_judged_on_their_device():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("torch finds no CUDA device")
    wanted = torch.randn(2048, 2048, device="cuda")
    got = wanted.half()
    opdiff.assert_close(got, wanted)
    got[7, 9] += 1
    with pytest.raises(AssertionError, match=r"1 of 4194304 .* at \[7, 9\]"):
        opdiff.assert_close(got, wanted)
