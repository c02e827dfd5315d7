"""The backends that need hardware, as far as they can be run without it, and `fallback` on real runtimes."""

import json
import runpy
import shutil
import subprocess
import sys
from contextlib import closing
from importlib.machinery import ModuleSpec
from pathlib import Path
from unittest.mock import Mock

import pytest
import tiny_models
import torch
from torch.nn.functional import scaled_dot_product_attention

import opdiff
from opdiff.backends import _tensorrt_layers, tensorrt_llm, torch_cuda
from opdiff.backends.tensorrt_llm import TensorRtLlm
from opdiff.backends.torch import Eager
from opdiff.core.errors import UsageError
from opdiff.core.outcome import Failure, Outcome
from opdiff.core.tensor import Tensor
from opdiff.generation.candidates import CandidateRequest, InTensorRtLlm, InTorch
from opdiff.generation.checkpoint import Checkpoint
from opdiff.generation.reference import Reference
from opdiff.generation.rules import Encoded
from opdiff.worker import modules
from opdiff.worker.backend import Model, Spec, Unsupported
from opdiff.worker.process import Limits, Worker
from opdiff.worker.target import Target

DOUBLES = ("--cases", Path(__file__).parent / "doubles")
GELU = "gelu/erf-3x347.normal"


def one(ran):
    (check,) = ran.checks.values()
    return check


@pytest.mark.slow
def test_xnnpack_only_is_a_fallback_where_xnnpack_has_no_kernel(cli):
    ran = cli("run", "nms/best-five.clustered", GELU, "-b", "litert:kernels=xnnpack-only", "-d", "float32")
    nms, gelu = ran.checks.values()
    assert (ran.status, nms["verdict"], gelu["verdict"]) == (1, "fallback", "pass")
    assert "NON_MAX_SUPPRESSION_V4" in nms["message"]
    assert [(node["op"], node["device"], node["precision"]) for node in gelu["nodes"]] == [
        ("GELU", "xnnpack", "float32")
    ]


@pytest.mark.slow
def test_a_delegate_that_does_not_load_is_not_a_pass(cli):
    ran = cli("run", GELU, "-b", "litert:delegate=./libnone.so", "-d", "float32")
    assert (ran.status, one(ran)["verdict"]) == (3, "unavailable")
    assert cli("run", GELU, "-b", "litert:delegate=./libnone.so", "-d", "float32", "--require", "litert").status == 1


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_chosen_attention_kernel_is_the_one_that_runs(cli):
    def run(kernel):
        return one(cli("run", f"attention/causal.normal/float32/torch-on-cpu:sdpa={kernel}", *DOUBLES))

    assert any("flash" in node["op"] for node in run("flash")["nodes"])
    assert "bmm" in {node["op"] for node in run("math")["nodes"]}
    assert run("cudnn")["verdict"] == "unsupported"


def test_a_reproduction_keeps_the_attention_kernel():
    specs = [Spec(name, "float32", (1, 2, 5, 8)) for name in "qkv"]
    model = Model("float32", specs, builder=lambda torch, *qkv: scaled_dot_product_attention(*qkv), operands=specs)
    backend = modules.load(str(DOUBLES[1] / "on_cpu.py")).TorchOnCpu
    options = {"tf32": "off", "reduced": "off", "sdpa": "math"}
    with torch.no_grad():  # puts back the switch that the backend turns off
        code = backend().reproduction(model, options).code
    assert "aten.bmm" in code
    script = {"OPTIONS": options, "DTYPES": ["float32"] * 3, "load": lambda path: []}
    exec(code, script)
    script["model"] = lambda *qkv: [torch.tensor(torch.backends.cuda.flash_sdp_enabled())]
    with torch_cuda.numerics({**options, "sdpa": "auto"}):  # puts back the switches that the script sets
        assert script["run"]([]) == [False]


@pytest.mark.parametrize(("dtype", "raised"), [("uint8", Unsupported), ("int8", RuntimeError)])
def test_a_uint8_product_is_unsupported_on_cuda(dtype, raised):
    def int_mm():
        raise RuntimeError("expected scalar type Char but found Byte")

    program = torch_cuda.WithNumerics(Eager(int_mm, dtype, "cpu"), {"tf32": "off", "reduced": "off", "sdpa": "auto"})
    with pytest.raises(raised):
        program.run([])


@pytest.mark.parametrize(
    "message",
    [
        "CUDA Error: 700. To figure out what this means, refer to",
        "`execute_async_v3()` failed. Please see the logging output above for details.",
        "CUDA failure 719: unspecified launch failure ; GPU=0",
    ],
)
def test_a_worker_is_ended_after_a_fault_that_spoils_its_cuda_context(project, message):
    source = f"""
        from opdiff.worker.backend import Backend

        class Spoilt(Backend):
            def build(self, model, options):
                raise RuntimeError({message!r})
        """
    backend = modules.load(str(project("spoilt.py", source))).Spoilt
    with closing(Worker(backend, Limits())) as worker:
        worker.start({})
        request = {"do": "build", "dtype": "float32", "inputs": [], "options": {}, "label": "", "keep": False}
        with pytest.raises(Failure, match="RuntimeError"):
            worker.ask(request, [Tensor.of_bytes(b"")])
        assert not worker.alive


def test_generate_gives_torch_cudas_options_to_the_candidate_alone(project):
    tiny_models.save("causal", "reference")
    reference = Reference(Checkpoint("reference", False), {})
    backend = modules.load(str(DOUBLES[1] / "on_cpu.py")).TorchOnCpu
    target = Target(backend.name, backend).with_options(tf32="on", sdpa="math")
    candidate = InTorch(CandidateRequest(target, None, None, None, {}, Limits(), Path()), reference, [])
    seen, cuda = [], torch.backends.cuda
    candidate.decoder.model.register_forward_hook(
        lambda *_: seen.append((cuda.matmul.allow_tf32, cuda.flash_sdp_enabled()))
    )
    for decoder in (candidate.decoder, reference.in_float32):  # the two share one module
        decoder.begin(Encoded([1]))
        decoder.advance([1])
    assert seen == [(True, False), (False, True)]


def test_tf32_and_reduced_sums_are_off_unless_asked_for():
    matmul = torch.backends.cuda.matmul
    for switch in ("off", "on"):
        with torch_cuda.numerics({"tf32": switch, "reduced": switch, "sdpa": "auto"}):
            flags = {matmul.allow_tf32, torch.backends.cudnn.allow_tf32, matmul.allow_fp16_reduced_precision_reduction}
            assert flags == {switch == "on"}


def test_check_gives_tensors_on_the_device_and_notices_an_output_elsewhere():
    seen = set()

    def kernel(x, dim):
        seen.add(x.device.type)
        return torch.zeros(x.shape)

    assert {check.verdict for check in opdiff.check("softmax", kernel, device="meta", isolate=False).checks} == {
        "fallback"
    }
    assert seen == {"meta"}


def test_tensorrt_llms_builders_mean_what_the_references_do(cli):
    ran = cli("run", "*", "softmax/empty.normal", "-b", "tensorrt-llm-double", "-d", "float32,float16", *DOUBLES)
    ops = {"gelu", "silu", "swiglu", "softmax", "layer_norm", "rms_norm", "matmul", "top_k", "attention"}
    ops |= {"add_rms_norm", "embedding", "sliding_window_attention", "soft_capped_attention", "varlen_attention"}
    assert {check["op"] for check in ran.checks.values()} == ops
    assert ran.verdicts == {"pass"}, ran.out


@pytest.fixture
def in_tensorrt_llm(project):
    """Gives the candidate for a float32 checkpoint. Its worker is not started."""
    tiny_models.save("causal", "reference", repetition_penalty=1.5)
    reference, target = Reference(Checkpoint("reference", False), {}), Target("tensorrt-llm", TensorRtLlm)

    def candidate(dtype=None):
        return InTensorRtLlm(CandidateRequest(target, None, dtype, None, {}, Limits(), Path()), reference, [])

    return candidate


def test_tensorrt_llm_is_judged_in_the_dtype_of_its_checkpoint(in_tensorrt_llm):
    assert in_tensorrt_llm().dtype == "float32"
    with pytest.raises(UsageError, match="runs reference in its own float32"):
        in_tensorrt_llm("float16")


@pytest.mark.parametrize(("version", "ignores"), [("0.20.0", False), ("1.2.1", True), ("1.3.0", False)])
def test_a_penalty_that_tensorrt_llm_ignores_gets_a_note(in_tensorrt_llm, version, ignores):
    candidate = in_tensorrt_llm()
    candidate.chain = Mock(run=lambda *_: [[]], outcome=lambda: Outcome(versions={"tensorrt-llm": version}))
    encoded = Encoded([5, 6])
    list(candidate.transcript(0, encoded, 1).steps)
    assert any("ignores repetition_penalty" in note for note in candidate.notes) == ignores


@pytest.mark.parametrize("is_built", [True, False])
def test_before_its_pytorch_backend_tensorrt_llms_public_class_runs_the_engine(project, monkeypatch, is_built):
    api = Mock(__path__=[], __spec__=ModuleSpec("tensorrt_llm", None))
    monkeypatch.setitem(sys.modules, "tensorrt_llm", api)
    monkeypatch.setitem(sys.modules, "tensorrt_llm.llmapi", Mock())
    project("model/rank0.engine" if is_built else "model/config.json", "")
    given = {"model": "model", "dtype": "float16", "has_encoder": False, "trust_remote_code": False}
    tensorrt_llm.Generator(api, given)
    assert api.LLM.call_args.kwargs["gather_generation_logits"]


@pytest.mark.slow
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


@pytest.mark.slow
def test_tidl_compiles_once_for_the_emulator_and_the_board(cli, project, tmp_path):
    project("backends.yaml", "backends: {emulator: {backend: tidl-double}, board: {backend: tidl-double}}")
    ran = cli("run", "relu", "-b", "board", "--against", "emulator", "--bit-exact", *DOUBLES, "-d", "int8,int16")
    assert (ran.verdicts, {check["device"] for check in ran.checks.values()}) == ({"pass"}, {"tidl"})
    compiled = [json.loads(line) for line in (tmp_path / "compilations.jsonl").read_text().splitlines()]
    assert [(one["tensor_bits"], one["advanced_options:calibration_frames"]) for one in compiled] == [(8, 2), (16, 2)]
    assert {one["accuracy_level"] for one in compiled} == {2}


@pytest.mark.slow
def test_tidl_reports_what_was_not_offloaded(cli, monkeypatch):
    assert "(Denied)" in cli("run", "tanh", "-b", "tidl-double", "-d", "qint8", *DOUBLES).out
    monkeypatch.setenv("NO_LIBRARY", "1")
    assert cli("run", "relu", "-b", "tidl-double", "-d", "qint8", *DOUBLES).verdicts == {"fallback"}


@pytest.mark.slow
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


@pytest.mark.parametrize(
    ("warning", "fallback"),
    [
        ("Layer 'fc.bias' (CONSTANT): Unsupported on DLA. Switching this layer's device type to GPU.", False),
        (
            "Default DLA is enabled but layer (Unnamed Layer* 1) [Constant] is not supported on DLA, "
            "falling back to GPU.",
            False,
        ),
        ("Layer 'join' (CONCATENATION): Unsupported on DLA. Switching this layer's device type to GPU.", True),
    ],
)
def test_a_warning_for_a_layer_that_the_engine_lacks_is_a_fallback_unless_it_is_a_constant(warning, fallback):
    layers = [{"Name": "x copy", "LayerType": "Reformat"}, {"Name": "{add}", "LayerType": "DLA"}]
    nodes = _tensorrt_layers.nodes(json.dumps({"Layers": layers}), [warning], on_dla=True, fell_back=True)
    assert any(node.fallback for node in nodes) == fallback


def test_the_hardware_tests_take_a_named_backend_and_fail_if_it_cannot_run(project, monkeypatch):
    named = project("boards.yaml", "backends: {orin: {backend: tensorrt-dla, command: ./no-python}}")
    monkeypatch.setenv("OPDIFF_HARDWARE", str(named))
    tests = runpy.run_path(str(Path(__file__).with_name("test_hardware.py")))
    assert tests["targets"]("tensorrt-dla") == ["orin"]
    with pytest.raises(pytest.fail.Exception, match="orin: its command gave no worker"):
        tests["test_the_dla_reports_a_layer_that_it_cannot_run"](named.parent, "orin")


def test_make_gpu_needs_no_installed_opdiff_and_fails_without_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    shutil.copytree(Path(__file__).parent.parent, tmp_path / "clone", ignore=shutil.ignore_patterns(".*", "build"))
    command = ["make", "gpu", f"PYTHON={sys.executable}", "GPU_BACKENDS=torch-cuda", "ARGS=relu"]
    done = subprocess.run(command, cwd=tmp_path / "clone", capture_output=True, text=True)
    assert done.returncode
    assert "torch-cuda is required and cannot run" in done.stdout
    assert "pip" not in done.stdout
