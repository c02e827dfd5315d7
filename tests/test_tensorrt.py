"""The TensorRT backends against NVIDIA's own code: engines built by TensorRT-RTX, and the bindings of 10 and 11."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
NATIVE = {"gelu", "softmax", "layer_norm", "matmul", "attention", "top_k", "nms"}


@pytest.fixture
def rtx(cli, vendor, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(vendor("rtx")))
    return lambda *words: cli("run", *words, "--cases", ROOT / "tests/doubles").checks.values()


def test_native_builders_give_engines(rtx):
    checks = rtx("-b", "rtx-builds:route=native", "-d", "float32,float16,bfloat16")
    assert {check["op"] for check in checks} == NATIVE
    for check in checks:  # the network is accepted, and this product has no NMS kernel
        assert ("has no runners" if check["op"] == "nms" else "built, with") in check["message"], check


def test_the_onnx_route_gives_an_engine_or_tensorrts_own_refusal(rtx):
    checks = rtx("-b", "rtx-builds", "-d", "float16,qint8")
    assert {check["verdict"] for check in checks} == {"unsupported"}
    refused = {check["op"] for check in checks if not check["message"].startswith("built")}
    assert refused == {"attention_kv_cache", "nms", "quantize_linear", "roi_align"}


def test_the_timing_cache_is_written_and_weak_typing_is_refused_where_it_is_gone(rtx, tmp_path):
    assert all("built" in c["message"] for c in rtx("gelu", "-b", "rtx-builds:timing_cache=times.bin", "-d", "float16"))
    assert (tmp_path / "times.bin").exists()
    assert all("only strongly typed" in c["message"] for c in rtx("gelu", "-b", "rtx-builds:typing=weak", "-d", "half"))


# What the backends use on TensorRT's objects, beside the `trt.X.Y` names and `add_*` calls read from the source.
MEMBERS = """
    Builder.num_DLA_cores ICudaEngine.create_engine_inspector ICudaEngine.get_tensor_dtype IBuilderConfig.clear_flag
    EngineInspector.get_engine_information INetworkDefinition.mark_output INetworkDefinition.get_output
    INetworkDefinition.num_outputs ILayer.get_input ILayer.get_output ILayer.num_inputs ILayer.type ILayer.precision
    ITensor.dtype ITensor.name ITensor.shape IShuffleLayer.reshape_dims ISoftMaxLayer.axes INormalizationLayer.epsilon
    INMSLayer.set_input IAttention.decomposable IAttention.mask IAttention.get_output BuilderFlag.FP16
    ActivationType.GELU_ERF ActivationType.GELU_TANH DataType.FLOAT DataType.HALF DataType.BF16 DataType.INT8
    DataType.UINT8 DataType.INT32 DataType.INT64 DataType.BOOL
"""
# The code asks before it uses these.
ABSENT = {"10.7.0": r".*[aA]ttention", "10.16.1.11": r"$^", "11.4.0.106": r"ILayer\.precision|BuilderFlag\.FP16"}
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
