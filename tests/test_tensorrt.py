"""The TensorRT backends against NVIDIA's own code: engines built by TensorRT-RTX, and the bindings of 10 and 11."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from onnx_text import normal, save, store

from opdiff.backends._tensorrt_build import Profile, is_refusal
from opdiff.core.tensor import Tensor
from opdiff.worker import modules
from opdiff.worker.backend import Spec
from opdiff.worker.chain import Chain
from opdiff.worker.process import Limits
from opdiff.worker.session import Blueprint
from opdiff.worker.target import Target

ROOT = Path(__file__).parent.parent
NATIVE = {"gelu", "softmax", "layer_norm", "matmul", "attention", "top_k", "nms", "embedding"}
NATIVE |= {"paged_attention", "sliding_window_attention", "varlen_attention"}


@pytest.fixture
def rtx_on_path(vendor, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(vendor("rtx")), prepend=os.pathsep)


@pytest.fixture
def with_rtx(cli, rtx_on_path):
    return lambda *words: cli(*words, "--cases", ROOT / "tests/doubles")


@pytest.fixture
def rtx(with_rtx):
    return lambda *words: with_rtx("run", *words).checks.values()


@pytest.mark.slow
def test_native_builders_give_engines(rtx):
    checks = rtx("-b", "rtx-builds:route=native", "-d", "float32,float16,bfloat16")
    assert {check["op"] for check in checks} == NATIVE
    built = [check for check in checks if "only a power of two scales" not in check["message"]]
    for check in built:  # the network is accepted, and this product has no NMS kernel
        assert ("has no runners" if check["op"] == "nms" else "built, with") in check["message"], check
    assert {check["dtype"] for check in built if check["op"] == "attention"} == {"float32", "float16", "bfloat16"}


def test_a_perfect_attention_kernel_passes(cli):
    ran = cli(
        "run", "attention", "-b", "perfect-attention", "-d", "float16,bfloat16", "--cases", ROOT / "tests/doubles"
    )
    assert ran.status == 0, ran.out
    passed = {check["id"].split("/")[1].split(".")[0] for check in ran.checks.values() if check["verdict"] == "pass"}
    assert passed == {"decode", "causal-64", "masked-64", "tiles"}


@pytest.mark.slow
def test_the_onnx_route_gives_an_engine_or_tensorrts_own_refusal(rtx):
    checks = rtx("-b", "rtx-builds", "-d", "float16,qint8")
    assert {check["verdict"] for check in checks} == {"unsupported"}
    refused = {check["op"] for check in checks if not check["message"].startswith("built")}
    assert refused == {
        "attention_kv_cache",
        "cross_entropy",
        "nms",
        "quantize_linear",
        "roi_align",
        "soft_capped_attention",
    }


def test_the_timing_cache_is_written_and_weak_typing_is_refused_where_it_is_gone(rtx, tmp_path):
    cached = rtx("gelu", "-b", "rtx-builds:timing_cache=times.bin", "-d", "float16")
    assert cached
    for check in cached:
        assert "built" in check["message"]
    assert (tmp_path / "times.bin").exists()
    weakly_typed = rtx("gelu", "-b", "rtx-builds:typing=weak", "-d", "half")
    assert weakly_typed
    for check in weakly_typed:
        assert "only strongly typed" in check["message"]


def test_a_gpu_that_this_tensorrt_does_not_know_is_unavailable(rtx):
    (check,) = rtx("relu/3x347.normal/float32", "-b", "rtx-on-a-newer-gpu")
    assert check["verdict"] == "unavailable"
    assert "Target GPU SM 120" in check["message"]


@pytest.mark.parametrize(
    ("message", "refuses"),
    [
        ('[6] creator && "Plugin not found, are the plugin name, version, and namespace correct?"', True),
        ("[8] Assertion failed: inputs.at(1).is_weights(): The scale tensor is required to be an initializer.", True),
        ("onnxOpCheckers.cpp:1293 In function checkSoftmaxCrossEntropyLoss:\n[8] false", True),
        ("In function importSoftmax:\n[8] Assertion failed: softmax: Failed to create softmax layer", False),
        ("UNSUPPORTED_NODE: The input tensor shape misaligns with the input kernel shape.", False),
        ("Error Code 9: API Usage Error (Target GPU SM 120 is not supported by this TensorRT release.)", False),
        ("Error Code 1: Cuda Runtime (operation not supported)", False),
    ],
)
def test_only_a_missing_op_attribute_or_dtype_is_a_refusal(message, refuses):
    assert is_refusal(message) == refuses


def test_the_onnx_route_builds_attention_that_no_fused_kernel_takes(rtx):
    causal, masked = rtx(
        "attention/causal.normal/float32", "attention/causal-masked.normal/float32", "-b", "rtx-builds"
    )
    assert causal["message"].startswith("built")
    assert masked["verdict"] == "unsupported"
    assert "cannot be used together" in masked["message"]


def test_engines_run_in_each_dtype_without_torch(rtx):
    checks = rtx("relu/3x347.normal", "arg_max/*.normal", "-b", "rtx-on-cpu", "-d", "float32,float16,bfloat16")
    assert {check["verdict"] for check in checks} == {"pass"}, checks


RUN_THE_SCRIPT = """
import json, os, sys, numpy as np
from opdiff.worker import modules
from opdiff.worker.backend import Model, Spec

backend = modules.load(sys.argv[1]).RtxOnCpu()
model = Model("bfloat16", [Spec("x", "bfloat16", (2,))], open("model.onnx", "rb").read())
made = backend.reproduction(model, {"typing": "strong", "timing_cache": ""})
for name, content in made.files.items():
    open(name, "wb").write(content)
ABOUT, NAMES = {"versions": backend.versions()}, ["x"]
sys.path.append("wheels")
exec(made.code)
print(run([np.array([0x3F80, 0xBF80], np.uint16)])[0].tolist(), os.environ["LD_LIBRARY_PATH"])
"""


def test_a_reproduction_needs_no_torch_and_finds_the_cuda_wheels(project, rtx_on_path):
    save("g (bfloat16[N] x) => (bfloat16[N] y) { y = Relu(x) }")
    project("wheels/nvidia/cu13/lib/libcudart.so.13", "")
    command = [sys.executable, "-c", RUN_THE_SCRIPT, ROOT / "tests/doubles/rtx_on_cpu.py"]
    printed = subprocess.check_output(command, text=True).splitlines()[-1]
    assert printed.startswith(f"[{0x3F80}, 0] ")
    assert printed.endswith("wheels/nvidia/cu13/lib")


def test_a_model_with_dynamic_axes_and_a_shape_tensor_runs(with_rtx):
    save("g (float[N, M] x, int64[2] shape) => (float[A, B] y) { r = Relu(x) y = Reshape(r, shape) }")
    store("sets", [normal(4, 6), [8, 3]])
    store("sets", [normal(2, 5), [-1, 2]], number=1)
    ran = with_rtx("model", "model.onnx", "--inputs", "sets", "-b", "rtx-on-cpu")
    assert ran.status == 0, ran.out


def test_a_growing_cache_needs_only_a_second_engine(project, rtx_on_path):
    text = """g (float[B, N, 8] new, float[B, P, 8] past, float[B, T, 1] mask) => (float[B, T, 8] y)
        { present = Concat<axis = 1>(past, new) y = Mul(present, mask) }"""
    backend = modules.load(str(ROOT / "tests/doubles/rtx_on_cpu.py")).RtxOnCpu
    specs = [Spec(name, "float32", ()) for name in ("new", "past", "mask")]
    with closing(Chain(Target(backend.name, backend), Limits())) as chain:
        chain.build("decoder", Blueprint("float32", specs, [Tensor.of_bytes(Path(save(text)).read_bytes())]))
        for past, new in [(0, 5), (5, 1), (6, 1), (0, 9), (200, 1)]:
            inputs = [normal(1, new, 8), normal(1, past, 8), normal(1, past + new, 1)]
            assert chain.run("decoder", inputs, {}, 0).shape == (1, past + new, 8)
    assert len(Path("engines.log").read_text().splitlines()) == 2


def test_a_profile_admits_no_other_values_of_a_shape_tensor():
    profile = Profile.only({"x": (4, 6)}, {"shape": (8, 3)})
    other = Profile.only({"x": (4, 6)}, {"shape": (3, 8)})
    assert not profile.admits(other)
    assert profile.widened_to(other) == other


def test_the_dla_gets_its_parser_flag_and_no_fallback_for_qdq_that_it_never_runs(rtx):
    new, old = rtx("relu/3x347-quantized.normal/qint8", "-b", "rtx-without-dla", "-b", "rtx-without-qdq-on-dla")
    assert "['NATIVE_INSTANCENORM', 'ADJUST_FOR_DLA']; fallback allowed" in new["message"]
    assert old["verdict"] == "unsupported"
    assert "runs no Q/DQ graph on the DLA" in old["message"]


# What the backends use on TensorRT's objects, beside the `trt.X.Y` names and `add_*` calls read from the source.
MEMBERS = """
    Builder.num_DLA_cores ICudaEngine.create_engine_inspector ICudaEngine.get_tensor_dtype IBuilderConfig.clear_flag
    EngineInspector.get_engine_information INetworkDefinition.mark_output INetworkDefinition.get_output
    INetworkDefinition.num_outputs ILayer.get_input ILayer.get_output ILayer.num_inputs ILayer.type ILayer.precision
    ITensor.dtype ITensor.name ITensor.shape IShuffleLayer.reshape_dims ISoftMaxLayer.axes INormalizationLayer.epsilon
    INMSLayer.set_input IAttention.decomposable IAttention.mask IAttention.get_output BuilderFlag.FP16
    ActivationType.GELU_ERF ActivationType.GELU_TANH DataType.FLOAT DataType.HALF DataType.BF16 DataType.INT8
    DataType.UINT8 DataType.INT32 DataType.INT64 DataType.BOOL DataType.FP8 INetworkDefinition.get_input
    INetworkDefinition.num_inputs ITensor.is_shape_tensor IAttentionInputLayer.attention LayerType.ATTENTION_INPUT
"""
# The code asks before it uses these.
ABSENT = {
    "10.7.0": r"(?i).*(attention|ADJUST_FOR_DLA)",
    "10.16.1.11": r"$^",
    "11.4.0.106": r"ILayer\.precision|BuilderFlag\.FP16",
}
LOOK_UP = """
import functools, json, sys, tensorrt_bindings as trt
def doc(name):
    try:
        return functools.reduce(getattr, name.split("."), trt).__doc__ or ""
    except AttributeError:
        return None
print(json.dumps({name: doc(name) for name in sys.argv[1:]}))
"""


def used_api():
    """Each name, with the numbers of arguments that it is called with."""
    used = {name: set() for name in MEMBERS.split()}
    for path in (*ROOT.glob("harness/backends/*tensorrt*.py"), *ROOT.glob("cases/*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
            if isinstance(node, ast.Attribute) and (
                found := re.fullmatch(r"(\w+\.)?trt\.([a-zA-Z][\w.]*)", ast.unparse(node))
            ):
                used.setdefault(found[2], set())
            elif found := re.fullmatch(r"(?:network|self)\.(add_\w+)", called):
                used.setdefault(f"INetworkDefinition.{found[1]}", set()).add(len(node.args))
    return used


def accepts(doc, name, count):
    for parameters in re.findall(rf"{name}\(self: [\w.]+(.*?)\) ->", doc):
        listed = re.findall(r", \w+: ((?:(?!, \w+: ).)*)", parameters)
        if sum(" = " not in one for one in listed) <= count <= len(listed):
            return True
    return False


@pytest.mark.skipif(not shutil.which("gcc") or not shutil.which("nm"), reason="needs gcc and nm")
@pytest.mark.parametrize("version", ABSENT)
def test_every_name_and_argument_count_is_in_the_real_bindings(vendor, tmp_path, version):
    # The bindings load once something defines the symbols that they take from libnvinfer.
    folder = vendor(f"tensorrt-{version}")
    symbols = subprocess.check_output(["nm", "-D", "-u", folder / "tensorrt_bindings/tensorrt.so"], text=True)
    stubs = "".join(
        f"int {name}(void) {{ return 0; }}" for name in re.findall(r"U ((?:create|get|init)[A-Z]\w+)\n", symbols)
    )
    for library in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        output = tmp_path / f"lib{library}.so.{version[:2]}"
        subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", output], input=stubs, text=True, check=True)
    used = used_api()
    environment = {**os.environ, "PYTHONPATH": str(folder), "LD_LIBRARY_PATH": str(tmp_path)}
    docs = json.loads(subprocess.check_output([sys.executable, "-c", LOOK_UP, *used], env=environment))
    assert {"INetworkDefinition.add_nms", "TopKOperation.MAX", "LayerInformationFormat.JSON"} <= used.keys()
    assert {name for name, doc in docs.items() if doc is None} == {
        name for name in used if re.match(ABSENT[version], name)
    }
    calls = [(name, count) for name, counts in used.items() for count in counts if docs[name] is not None]
    assert [(name, count) for name, count in calls if not accepts(docs[name], name.split(".")[1], count)] == []
