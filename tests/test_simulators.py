"""The backends that `make simulators` installs, on the vendors' real simulators and drivers."""

import importlib.util
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx_text import culprits, save
from processes import run_without_opdiff

from opdiff.backends._vulkan import SOFTWARE_VULKAN

pytestmark = pytest.mark.simulator
ROOT = Path(__file__).parents[1]
BOARD = ["--backends", ROOT / "backends.yaml"]


def needs(is_there, what):
    return pytest.mark.skipif(not is_there, reason=f"{what} is not installed; make simulators installs it")


is_x86 = platform.machine() == "x86_64"
qnn = needs(is_x86 and importlib.util.find_spec("onnxruntime_qnn"), "Qualcomm's HTP simulator")
vulkan = needs(SOFTWARE_VULKAN.exists(), "software Vulkan")
webgpu = needs(SOFTWARE_VULKAN.exists() and importlib.util.find_spec("onnxruntime_ep_webgpu"), "the WebGPU provider")
arm = needs((ROOT / "build/arm-board/python").exists(), "the ARM board")


def reproduced(cli, check):
    """The status and the last line of the script for a check, in a Python that cannot import opdiff."""
    cli("explain", check, "--no-shrink", "--repro", "repro")
    done = run_without_opdiff("repro/repro.py")
    return done.returncode, (done.stdout.splitlines() or [done.stderr])[-1]


@pytest.mark.parametrize(
    ("check", "device", "precision"),
    [
        pytest.param("conv/padded.normal/float32/onnxruntime-qnn", "htp", "float16", marks=qnn),
        pytest.param("conv/padded-quantized.normal/qint8/onnxruntime-qnn", "htp", "int8", marks=qnn),
        pytest.param("sigmoid/3x347-quantized.normal/qint16/onnxruntime-qnn", "htp", "int16", marks=qnn),
        pytest.param("matmul/batched.normal/float16/onnxruntime-webgpu", "webgpu", "float16", marks=webgpu),
        pytest.param("rms_norm/rows.normal/float32/onnxruntime-webgpu", "webgpu", "float32", marks=webgpu),
        pytest.param("matmul/batched.normal/float16/litert-gpu", "gpu", "float16", marks=vulkan),
        pytest.param("matmul/long.normal/float32/litert-gpu", "gpu", "float32", marks=vulkan),
    ],
)
def test_a_right_kernel_passes_and_says_where_it_ran(cli, check, device, precision):
    ran = cli("run", check)
    (result,) = ran.data["checks"]
    assert result["verdict"] == "pass", ran.out
    assert (result["device"], result["precision"]) == (device, precision)
    assert ("simulator" in result["versions"]) == ("ran on a simulator" in ran.out)
    assert "simulator" in result["versions"] or "llvmpipe" not in result["versions"]["gpu"]


@webgpu
def test_a_long_half_sum_that_may_round_either_way_is_not_judged(cli):
    (result,) = cli("run", "matmul/long.normal/float16/onnxruntime-webgpu").data["checks"]
    assert result["verdict"] == "not-judged"
    assert "leaves no digit" in result["message"]


@pytest.mark.parametrize(
    "check",
    [
        pytest.param("exp/3x347.offset/float16/onnxruntime-qnn", marks=qnn),
        pytest.param("softmax/rows-quantized.normal/qint8/onnxruntime-qnn", marks=qnn),
        pytest.param("layer_norm/rows.offset/float32/onnxruntime-webgpu", marks=webgpu),
        pytest.param("reduce_log_sum_exp/rows.offset/float32/onnxruntime-webgpu", marks=webgpu),
        pytest.param("cum_sum/rows.normal/float16/litert-gpu", marks=vulkan),
        pytest.param("max_pool/same.huge/float32/litert-gpu", marks=vulkan),
    ],
)
def test_a_vendors_bug_is_known_and_shows_without_opdiff(cli, check):
    (result,) = cli("run", check).data["checks"]
    assert result["verdict"] == "mismatch"
    assert result["known_issue"]
    assert reproduced(cli, check) == (1, "WRONG")


@pytest.mark.parametrize(
    ("op", "backend"),
    [
        pytest.param("erf", "onnxruntime-qnn", marks=qnn),
        pytest.param("hardmax", "onnxruntime-webgpu", marks=webgpu),
        pytest.param("log_softmax", "litert-gpu", marks=vulkan),
    ],
)
def test_an_op_without_a_kernel_is_one_finding_and_never_a_pass(cli, op, backend):
    ran = cli("run", op, "-b", backend, "--no-known-issues")
    assert ran.verdicts == {"fallback"}
    assert [finding["harm"] for finding in ran.data["findings"]] == ["fallback"]
    assert cli("run", op, "-b", backend).status == 3


@qnn
def test_a_plugin_is_found_by_name_package_or_path_and_gets_its_options(cli):
    import onnxruntime_qnn

    for provider in ("QNNExecutionProvider", "onnxruntime_qnn", onnxruntime_qnn.get_library_path()):
        backend = f"onnxruntime:opset=21,provider={provider},provider.backend_type=htp,provider.soc_model=69"
        (result,) = cli("run", "relu/3x347.normal/float16", "-b", backend).data["checks"]
        assert (result["verdict"], result["device"]) == ("pass", "qnn"), result["message"]
        assert result["versions"]["simulator"]
    without_a_library = cli("run", "relu/3x347.normal/float16", "-b", backend.replace("backend_type", "backend_path"))
    assert without_a_library.status == 1, without_a_library.out


SCALED_BY_ITS_LENGTH = """scaled (float[N, 8] x) => (float[N, 8] y) {
    shape = Shape(x)
    length = Gather(shape, zero)
    as_float = Cast<to = 1>(length)
    squared = Mul(as_float, as_float)
    gate = Sigmoid(x)
    y = Mul(gate, squared)
}"""


@webgpu
def test_arithmetic_on_shapes_is_no_fallback(cli):
    ran = cli("model", save(SCALED_BY_ITS_LENGTH, zero=0), "-b", "onnxruntime-webgpu")
    assert ran.status == 0, ran.out


def quantized(op):
    text = f"""quantized (float[N, 64] x) => (float[N, 64] y) {{
        integers = QuantizeLinear(x, step, zero)
        real = DequantizeLinear(integers, step, zero)
        culprit = {op}(real)
        held = QuantizeLinear(culprit, fine_step, own_zero)
        y = DequantizeLinear(held, fine_step, own_zero)
    }}"""
    steps = {"step": np.float32(1 / 16), "fine_step": np.float32(1 / 127)}
    return save(text, **steps, zero=np.int8(0), own_zero=np.int8(0))


@qnn
def test_a_quantized_model_is_judged_on_the_npus_integer_kernels(cli):
    right = cli("model", quantized("Tanh"), "-b", "onnxruntime-qnn")
    assert right.status == 0, right.out
    assert "htp in int8" in right.out
    wrong = cli("model", quantized("Softmax"), "-b", "onnxruntime-qnn", "--repro", "repro")
    assert wrong.data["culprits"][0]["node"] == "culprit"
    done = subprocess.run([sys.executable, "repro/repro.py"], capture_output=True, text=True)
    assert done.stdout.endswith("WRONG\n"), done.stderr


@arm
def test_a_board_has_its_own_cpu_and_arithmetic(cli):
    ran = cli("run", "matmul/long.normal/float16", "-b", "arm-onnxruntime", "-b", "arm-litert", *BOARD)
    assert ran.verdicts == {"pass"}, ran.out
    for result in ran.data["checks"]:
        assert result["versions"]["cpu-features"].split()[:2] == ["aarch64", "asimdhp"]
        assert result["versions"]["simulator"] == "qemu"
        assert result["precision"] == "float16"


@arm
def test_a_boards_own_bug_is_blamed_on_it_and_shows_there(cli):
    check = "erf/3x347.normal/float16/arm-onnxruntime"
    (result,) = cli("run", check, "--against", "onnxruntime", *BOARD).data["checks"]
    assert result["blame"] == "backend"
    cli("explain", check, "--no-shrink", "--repro", "repro", *BOARD)
    done = subprocess.run([ROOT / "build/arm-board/python", "repro/repro.py"], capture_output=True, text=True)
    assert done.stdout.endswith("WRONG\n"), done.stderr
    assert "aarch64" in Path("repro/about.json").read_text()


@qnn
@pytest.mark.parametrize(
    ("body", "value", "culprit"),
    [
        ("squares = Mul(x, x) mean = ReduceMean(squares) root = Sqrt(mean) y = Div(x, root)", 2000, "squares"),
        ("centred = Sub(x, mu) y = Tanh(centred)", 3e5 + 1, "centred"),
    ],
)
def test_what_the_npus_float16_cannot_hold_is_an_overflow(cli, body, value, culprit):
    save(f"g (float[1, 64] x) => (float[1, 64] y) {{ {body} }}", mu=np.float32(3e5))
    np.savez("inputs.npz", x=np.full((1, 64), value, "float32"))
    ran = cli("model", "model.onnx", "-b", "onnxruntime-qnn", "--inputs", "inputs.npz")
    assert culprits(ran)[0] == (culprit, "overflow"), ran.out
