"""The backends that need hardware, as far as they can be run without it, and `fallback` on real runtimes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import opdiff
from opdiff.backends import _tensorrt_layers, torch_cuda
from opdiff.planning.settings import Settings

DOUBLES = ("--cases", Path(__file__).parent / "doubles")
GELU = "gelu/erf-3x347.normal"


def one(ran):
    (check,) = ran.checks.values()
    return check


def test_xnnpack_only_is_a_fallback_where_xnnpack_has_no_kernel(cli):
    ran = cli("run", "nms/best-five.clustered", GELU, "-b", "litert:kernels=xnnpack-only", "-d", "float32")
    nms, gelu = ran.checks.values()
    assert (ran.status, nms["verdict"], gelu["verdict"]) == (1, "fallback", "pass")
    assert "NON_MAX_SUPPRESSION_V4" in nms["message"]
    assert [(node["op"], node["device"], node["precision"]) for node in gelu["nodes"]] == [
        ("GELU", "xnnpack", "float32")
    ]


def test_a_delegate_that_does_not_load_is_not_a_pass(cli):
    ran = cli("run", GELU, "-b", "litert:delegate=./libnone.so", "-d", "float32")
    assert (ran.status, one(ran)["verdict"]) == (3, "unavailable")
    assert cli("run", GELU, "-b", "litert:delegate=./libnone.so", "-d", "float32", "--require", "litert").status == 1


@pytest.mark.parametrize(
    "backend",
    ["onnxruntime:provider=CUDAExecutionProvider", "cuda-not-loaded", "tensorrt-not-loaded", "tensorflow-soft"],
)
def test_a_runtime_that_silently_uses_the_cpu_is_a_fallback(cli, backend):
    ran = cli("run", GELU, "-b", backend, "-d", "float32", *DOUBLES)
    assert (ran.status, one(ran)["verdict"], one(ran)["device"]) == (1, "fallback", "cpu")


def test_a_comparison_with_a_backend_that_fell_back_is_a_fallback(cli):
    ran = cli("run", GELU, "-b", "onnxruntime", "--against", "cuda-not-loaded", "-d", "float32", *DOUBLES)
    assert one(ran)["verdict"] == "fallback"


def test_a_missing_gpu_fails_only_a_run_that_requires_it(cli, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    gpu = "torch-cuda,inductor-cuda,onnxruntime-cuda,onnxruntime-tensorrt,tensorrt,tensorrt-dla,tensorflow-gpu,xla-gpu"
    ran = cli("run", GELU, "-b", gpu, "-d", "float16")
    assert (ran.status, ran.verdicts) == (3, {"unavailable"})
    assert cli("run", GELU, "-b", "onnxruntime", "--require", "tensorrt").status == 1


def test_bfloat16_before_ampere_is_unsupported_with_the_reason(cli):
    check = one(cli("run", GELU, "-b", "torch-on-cpu", "-d", "bfloat16", *DOUBLES))
    assert (check["verdict"], check["message"]) == (
        "unsupported",
        "bfloat16 needs compute capability 8.0, and the Tesla T4 has 7.5",
    )


def test_the_chosen_attention_kernel_is_the_one_that_runs(cli):
    def run(kernel):
        return one(cli("run", f"attention/causal.normal/float32/torch-on-cpu:sdpa={kernel}", *DOUBLES))

    assert any("flash" in node["op"] for node in run("flash")["nodes"])
    assert "bmm" in {node["op"] for node in run("math")["nodes"]}
    assert run("cudnn")["verdict"] == "unsupported"


def test_tf32_and_reduced_sums_are_off_unless_asked_for_and_then_have_their_own_tolerance(project):
    matmul = torch.backends.cuda.matmul
    for switch in ("off", "on"):
        with torch_cuda.numerics({"tf32": switch, "reduced": switch, "sdpa": "auto"}):
            flags = {matmul.allow_tf32, torch.backends.cudnn.allow_tf32, matmul.allow_fp16_reduced_precision_reduction}
            assert flags == {switch == "on"}

    def tf32(a, b):
        return (a.view(torch.int32) & -(2**13)).view(a.dtype).double() @ (b.view(torch.int32) & -(2**13)).view(
            b.dtype
        ).double()

    assert not opdiff.check("matmul", lambda a, b: tf32(a, b).float())
    stol = Settings().tolerances.find("matmul", "torch-cuda:sdpa=math,tf32=on", "float32").stol
    project("tolerances.yaml", f"dtypes: {{float32: {{stol: {stol}}}}}")
    assert opdiff.check("matmul", lambda a, b: tf32(a, b).float())


def test_check_gives_tensors_on_the_device_and_notices_an_output_elsewhere():
    seen = set()

    def kernel(x, dim):
        seen.add(x.device.type)
        return torch.zeros(x.shape)

    assert {check.verdict for check in opdiff.check("softmax", kernel, device="meta").checks} == {"fallback"}
    assert seen == {"meta"}


def test_tensorrt_llms_builders_mean_what_the_references_do(cli):
    ran = cli("run", "-b", "tensorrt-llm-double", "-d", "float32,float16", *DOUBLES)
    ops = {"gelu", "silu", "swiglu", "softmax", "layer_norm", "rms_norm", "matmul", "top_k", "attention"}
    assert ({check["op"] for check in ran.checks.values()}, ran.verdicts) == (ops, {"pass"}), ran.out


def test_tensorrt_llm_without_its_builder_has_its_torch_ops(cli):
    assert "route=torch" in cli("run", "swiglu", "-b", "tensorrt-llm-1.3-double", *DOUBLES).out
    ran = cli(
        "run", "swiglu", "gelu", "rms_norm", "-b", "tensorrt-llm-1.3-double:route=torch", "-d", "float16", *DOUBLES
    )
    assert {(check["op"], check["verdict"]) for check in ran.checks.values()} == {
        ("swiglu", "pass"),
        ("gelu", "pass"),
        ("rms_norm", "unsupported"),
    }


def test_tidl_compiles_once_for_the_emulator_and_the_board(cli, project, tmp_path):
    project("backends.yaml", "backends: {emulator: {backend: tidl-double}, board: {backend: tidl-double}}")
    ran = cli("run", "relu", "-b", "board", "--against", "emulator", "--bit-exact", *DOUBLES, "-d", "int8,int16")
    assert (ran.verdicts, {check["device"] for check in ran.checks.values()}) == ({"pass"}, {"tidl"})
    compiled = [json.loads(line) for line in (tmp_path / "compilations.jsonl").read_text().splitlines()]
    assert [(one["tensor_bits"], one["advanced_options:calibration_frames"]) for one in compiled] == [(8, 2), (16, 2)]


def test_tidl_reports_what_was_not_offloaded(cli, monkeypatch):
    assert "(Denied)" in cli("run", "tanh", "-b", "tidl-double", "-d", "qint8", *DOUBLES).out
    monkeypatch.setenv("NO_LIBRARY", "1")
    assert cli("run", "relu", "-b", "tidl-double", "-d", "qint8", *DOUBLES).verdicts == {"fallback"}


def test_tidl_refuses_name_lists_that_would_do_nothing(cli):
    def run(options):
        return cli("run", "relu", "-d", "qint8", "-b", f"tidl-double:{options}", *DOUBLES)

    assert "cannot go with tensor_bits=16" in run("tensor_bits=16,params_16bit_names_list=Relu_0_0").err
    assert "names no layer" in run("params_16bit_names_list=+").err
    assert "join a list's items with +" in run("params_16bit_names_list=a,b").err
    assert "'Relu_9', which is no layer" in run("output_feature_16bit_names_list=Relu_0_0+Relu_9").out
    assert run("output_feature_16bit_names_list=Relu_0_0").verdicts == {"pass"}


@pytest.mark.parametrize("key", ["Format/Datatype", "Datatype"])
def test_the_inspector_and_the_log_give_each_layers_device_and_precision(key):
    layers = [
        {"Name": "{ForeignNode[conv]}", "LayerType": "DLA", "Inputs": [{key: "Row major linear FP16 format"}]},
        {"Name": "copy", "LayerType": "Reformat"},
        {"Name": "top", "LayerType": "TopK", "Inputs": [{key: "Float"}]},
        {"Name": "fc", "LayerType": "gemm", "Inputs": [{key: "Float"}], "TacticName": "sm80_xmma_gemm_f32f32_tf32f32"},
    ]
    log = [
        "Layer 'top' (TOPK): Unsupported on DLA. Switching this layer's device type to GPU.",
        "No implementation of layer fc obeys the requested constraints, using a higher precision type",
    ]
    nodes = _tensorrt_layers.nodes(json.dumps({"Layers": layers}), log, on_dla=True, fell_back=True)
    assert [(node.device, node.precision, node.fallback, node.note) for node in nodes] == [
        ("dla", "float16", False, ""),
        ("gpu", "float32", True, "Unsupported on DLA"),
        ("gpu", "tf32", True, "precision constraint ignored, using a higher precision type"),
    ]


def test_reformatting_for_the_dla_is_no_fallback():
    layers = [
        {"Name": "in", "LayerType": "Reformat"},
        {"Name": "{relu}", "LayerType": "DLA", "Inputs": [{"Datatype": "Int8"}]},
    ]
    (node,) = _tensorrt_layers.nodes(json.dumps({"Layers": layers}), [], on_dla=True, fell_back=True)
    assert (node.device, node.precision, node.fallback) == ("dla", "int8", False)


def test_make_gpu_needs_no_installed_opdiff_and_fails_without_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    shutil.copytree(Path(__file__).parent.parent, tmp_path / "clone", ignore=shutil.ignore_patterns(".*", "build"))
    command = ["make", "gpu", f"PYTHON={sys.executable}", "GPU_BACKENDS=torch-cuda", "ARGS=relu"]
    done = subprocess.run(command, cwd=tmp_path / "clone", capture_output=True, text=True)
    assert done.returncode
    assert "torch-cuda is required and cannot run" in done.stdout
    assert "pip" not in done.stdout
