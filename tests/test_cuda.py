"""Kernels, models and generation on a CUDA device: a real one under `make gpu-test`, and a stand-in in CI."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensor_cores
import torch
from torch import nn
from torch.nn import functional

import opdiff
from opdiff.core.arithmetic import of_a_gpu
from opdiff.core.errors import UsageError

pytestmark = [pytest.mark.hardware, pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no GPU")]
needs_real_kernels = pytest.mark.skipif("CUDA_STAND_IN" in os.environ, reason="the stand-in lacks these kernels")
ROOT = Path(__file__).parents[1]


def normal(*shape, dtype=torch.float32, device="cuda"):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(device, dtype)


def python(*words, cwd=None):
    return subprocess.run([sys.executable, *words], cwd=cwd, capture_output=True, text=True)


def softmax(x):
    return x.softmax(-1)


def test_a_kernel_is_checked_where_its_examples_are():
    def wrong_on_a_gpu(x):
        return softmax(x) * (2 if x.is_cuda else 1)

    assert not opdiff.check(softmax, wrong_on_a_gpu, inputs=(normal(8, 64),), without="sizes")
    assert opdiff.check(softmax, wrong_on_a_gpu, inputs=(normal(8, 64),), without="sizes", device="cpu")


def test_an_example_on_the_host_stays_there():
    def scaled(x, factors):
        assert x.is_cuda
        assert factors.is_cpu
        return x * factors.cuda(), factors + 1

    report = opdiff.check(scaled, scaled, inputs=(normal(8, 64), normal(64, device="cpu")), without="sizes")
    assert report.passed, report


def test_a_probe_with_an_index_out_of_range_leaves_the_context_whole():
    def losses(x, labels):
        return functional.cross_entropy(x, labels, reduction="none")

    def of_one_block(x, labels):
        return x[:, :1024].logsumexp(-1) - x.gather(1, labels[:, None])[:, 0]

    report = opdiff.check(losses, of_one_block, inputs=(normal(12, 50), torch.arange(38, 50).cuda()))
    assert "passes at  x.shape[-1] = 1024" in str(report)


@pytest.mark.parametrize(("eps", "passes"), [(2.0**-23, True), (2.0**-52, False)])
def test_a_default_epsilon_is_that_of_the_dtype_under_test(eps, passes):
    report = opdiff.check(
        lambda x: functional.rms_norm(x, x.shape[-1:]),
        lambda x: x * (x.square().mean(-1, keepdim=True) + eps).rsqrt(),
        inputs=(normal(8, 64),),
        without="sizes",
    )
    assert report.passed == passes, report


def reads_64_columns(x):
    return x[:, torch.arange(max(x.shape[-1], 64)).cuda()][:, : x.shape[-1]].exp()


def test_a_kernel_that_ends_its_context_costs_only_those_calls():
    shapes = [{"x": (8, 63)}, {"x": (8, 65)}]
    report = opdiff.check(lambda x: x.exp(), reads_64_columns, inputs=(normal(8, 64),), shapes=shapes, without="sizes")
    assert {check.verdict for check in report.checks if "8x63" in check.id} == {"crash"}
    assert {check.verdict for check in report.checks if "8x63" not in check.id} == {"pass"}
    assert "ends the CUDA context" in str(report)
    assert normal(1).isfinite()


ENDS_ITS_CONTEXT = """
import opdiff, torch
kernel = lambda x: x[:, torch.arange(max(x.shape[-1], 64)).cuda()][:, : x.shape[-1]].exp()
print(opdiff.check(lambda x: x.exp(), kernel, inputs=(torch.ones(8, 64).cuda(),), shapes={"x": (8, 32)}, isolate=False))
"""


def test_a_kernel_that_ends_the_callers_context_is_reported_and_no_pass():
    done = python("-c", ENDS_ITS_CONTEXT)
    assert "FAILED" in done.stdout, done.stderr
    assert "ended the CUDA context" in done.stdout


WRITES_FAR_AWAY = """
import opdiff, torch, triton, triton.language as tl

@triton.autotune([triton.Config({}, num_warps=1)], key=[])
@triton.jit
def copy(x, y, count, far):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(y + at + far, tl.load(x + at, at < count), at < count)

def kernel(x):
    y = torch.empty(x.shape, device="cuda")
    copy[(triton.cdiv(x.numel(), 64),)](x.contiguous(), y, x.numel(), 2**45 * (x.shape[-1] == 33))
    return y

print(opdiff.check(lambda x: x + 0, kernel, inputs=(torch.ones(8, 64).cuda(),), shapes={"x": (8, 33)}, without="sizes"))
torch.ones(1).cuda().cpu()
"""


@needs_real_kernels
def test_a_scripts_triton_kernel_may_access_an_illegal_address(tmp_path):
    pytest.importorskip("triton")
    (tmp_path / "script.py").write_text(WRITES_FAR_AWAY)
    done = python(tmp_path / "script.py")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ends the CUDA context" in done.stdout


class Attending(nn.Module):
    """It has a tensor that is neither a parameter nor a buffer."""

    def __init__(self, autocasts=False):
        super().__init__()
        self.qkv, self.shift, self.autocasts = nn.Linear(32, 96), torch.linspace(0, 1, 32), autocasts

    def forward(self, x):
        with torch.autocast("cuda", torch.float16, enabled=self.autocasts):
            q, k, v = self.qkv(x + self.shift).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
            return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def test_a_module_on_the_gpu_runs_there_with_its_gradients():
    torch.manual_seed(0)
    model = Attending().cuda()
    model.shift = model.shift.cuda()
    report = opdiff.model(model, normal(2, 12, 32), grad=True)
    assert report.passed, report
    assert "on torch-cuda" in str(report)


def test_a_module_on_the_cpu_is_recorded_on_the_gpu_and_put_back():
    torch.manual_seed(0)
    model = Attending(autocasts=True)
    report = opdiff.model(model, normal(2, 12, 32, device="cpu"), backend="torch-cuda")
    assert report.passed, report
    assert "rounding in float16" in str(report)
    assert model.qkv.weight.is_cpu
    assert model.shift.is_cpu


def test_a_model_that_goes_wrong_only_on_a_gpu_fails_there():
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return 2 * x

        @staticmethod
        def backward(context, upstream):
            return upstream * (3 if upstream.is_cuda else 2)

    weight = normal(8, 8, device="cpu")
    report = opdiff.model(
        lambda x: Doubled.apply(x @ weight), normal(4, 8, device="cpu"), backend="torch-cuda", grad=True
    )
    assert [culprit.kind for culprit in report.culprits] == ["gradient"], report


class ToTheGpu(nn.Module):
    def forward(self, x):
        assert x.is_cpu
        return x.cuda()


def test_a_model_may_take_its_input_on_the_host_and_work_there():
    layer = nn.Linear(8, 8).cuda()
    report = opdiff.model(nn.Sequential(nn.Tanh(), ToTheGpu(), layer), normal(4, 8, device="cpu"))
    assert report.passed, report


def test_a_model_that_mixes_devices_is_refused_and_the_runtime_not_blamed():
    with pytest.raises(UsageError, match="same device"):
        opdiff.model(lambda x: x + torch.from_numpy(np.ones(8, "f4")), normal(4, 8, device="cpu"), backend="torch-cuda")


SETS_THE_NEWER_SWITCH = """
import torch
torch.backends.cudnn.conv.fp32_precision = "ieee"
build = lambda: (torch.nn.Conv1d(4, 4, 3).cuda(), (torch.randn(2, 4, 16).cuda(),))
"""


def test_a_model_may_set_torchs_newer_switch_for_tf32(tmp_path):
    (tmp_path / "net.py").write_text(SETS_THE_NEWER_SWITCH)
    done = python("-m", "opdiff", "model", "net.py:build", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


@needs_real_kernels
def test_a_recurrent_model_takes_its_lengths_on_the_host():
    torch.manual_seed(0)
    lstm = nn.LSTM(8, 16, batch_first=True).cuda()

    def last_states(x, lengths):
        return lstm(nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True))[1][0]

    report = opdiff.model(last_states, (normal(2, 5, 8), torch.tensor([5, 3])))
    assert report.passed, report


@needs_real_kernels
def test_the_examples_triton_kernels_get_their_verdicts():
    pytest.importorskip("triton")
    done = python(ROOT / "examples" / "triton_kernels.py")
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_honest_model_generates_on_the_gpu(tmp_path):
    for module in ("transformers", "gguf", "soundfile"):
        pytest.importorskip(module)
    import tiny_models

    tiny_models.llama(tmp_path / "llama")
    (tmp_path / "prompts.txt").write_text("Once upon a time\n")
    options = ("--prompts", "prompts.txt", "--max-new-tokens", "24", "-b", "torch-cuda", "-d", "bfloat16")
    done = python("-m", "opdiff", "generate", "llama", *options, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_model_that_works_only_on_the_host_is_no_pass_of_the_gpu():
    report = opdiff.model(lambda x: x.cpu().tanh().exp(), normal(4, 8, device="cpu"), backend="torch-cuda")
    assert "FALLBACK" in str(report)


def test_a_kernel_that_leaves_the_gpu_where_its_reference_stays_is_a_fallback():
    report = opdiff.check(softmax, lambda x: softmax(x.cpu()), inputs=(normal(8, 64),), without="sizes")
    assert {check.verdict for check in report.checks} == {"fallback"}


def column_major(matrix):
    return matrix.mT.contiguous().mT


def test_a_kernel_gets_its_gpus_arithmetic():
    major, _ = torch.cuda.get_device_capability()
    report = opdiff.check(softmax, softmax, inputs=(normal(8, 64),), without="sizes")
    assert {check.arithmetic for check in report.checks} == {of_a_gpu(major)}


def long_product(a, b):
    """On the stand-in, the model of an H100's tensor cores computes it."""
    if "CUDA_STAND_IN" in os.environ:
        return tensor_cores.product("hopper", a.cpu(), b.cpu()).cuda()
    return torch.mm(a, b, torch.float32)


@pytest.mark.parametrize("make", [torch.clone, torch.abs])
def test_a_long_product_with_a_float32_result_passes(make):
    a, b = (make(normal(*shape, dtype=torch.float16)) for shape in ((16, 16384), (16384, 32)))
    opdiff.assert_close(long_product(a, b), a.double() @ b.double())
    with pytest.raises(AssertionError):
        opdiff.assert_close(long_product(a[:, 64:], b[64:]), a.double() @ b.double())
    report = opdiff.check(lambda a, b: a.float() @ b.float(), long_product, inputs=(a, b), without=["sizes", "layouts"])
    assert report.passed, report


def test_a_float8_product_has_a_reference():
    if torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("the GPU has no float8")
    weight = column_major(normal(256, 32).to(torch.float8_e4m3fn))
    scale = torch.tensor(0.3, device="cuda")

    def linear(x):
        return torch._scaled_mm(x.to(torch.float8_e4m3fn), weight, scale, scale, out_dtype=torch.bfloat16)

    report = opdiff.model(linear, normal(16, 256))
    assert report.passed, report


@pytest.mark.parametrize(
    "words",
    [
        ["{matmul,attention,rms_norm,gather,conv,sin}/*.normal", "-d", "float32", "-d", "float16"],
        ["--suite", "full", "top_k", "-d", "bfloat16"],
        ["--suite", "opinfo", "tensor_split", "index_select", "addmm", "nn.functional.layer_norm", "-d", "float32"],
    ],
)
def test_a_part_of_each_suite_passes(tmp_path, words):
    done = python("-m", "opdiff", "run", *words, "-b", "torch-cuda", "--require", "torch-cuda", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_reproduction_runs_on_the_gpu(tmp_path):
    (tmp_path / "tolerances.yaml").write_text("dtypes: {float16: {atol: 0, rtol: 0, stol: 0}}")
    done = python("-m", "opdiff", "explain", "softmax/rows.normal/float16/torch-cuda", "--repro", "one", cwd=tmp_path)
    (script,) = tmp_path.rglob("*.py")
    assert "cuda" in script.read_text(), done.stdout + done.stderr
    ran = python(script, cwd=script.parent)
    assert ran.returncode == 1, ran.stdout
    assert "Traceback" not in ran.stderr


@pytest.mark.parametrize("factor", [1, 1.001])
def test_a_reference_that_does_not_fit_on_the_gpu_runs_on_the_cpu(monkeypatch, factor):
    def shifted(x, factor=1):
        return (x + torch.arange(x.shape[-1], device=x.device) / 64).tanh() * factor

    monkeypatch.setattr("opdiff.oracle.aten.rerun._FEW_ELEMENTS", 0)
    monkeypatch.setattr("opdiff.oracle.aten.rerun.free_memory", lambda gpu: 0)
    report = opdiff.check(shifted, lambda x: shifted(x, factor), inputs=(normal(8, 64),), grad=True, without="sizes")
    assert report.passed == (factor == 1), report
