"""`opdiff model` on torch models: as they are, compiled, with gradients, and as a .pt2."""

import itertools
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import opdiff
from opdiff.core.errors import UsageError
from opdiff.graphs.aten.file import TorchFile, TorchModel
from opdiff.graphs.model_file import Part
from opdiff.oracle.trace import Trace
from opdiff.worker import torch_models
from opdiff.worker.backend import Model
from opdiff.worker.torch_calls import ModelCall

NET = """
    import torch
    from torch import nn


    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.up = nn.LayerNorm(16), nn.Linear(16, 16)

        def forward(self, x):
            return x + torch.tanh(self.up(self.norm(x)))


    def build():
        return nn.Sequential(Block(), Block()).eval(), (torch.randn(3, 16),)
"""
FAULTY = """
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode
    from opdiff.backends.torch import Torch


    class WrongTanh(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **(kwargs or {}))
            return result * 1.0001 if op is torch.ops.aten.tanh.default else result


    class Faulty(Torch):
        name = "wrong-tanh"
        by_default = ()

        def eager(self, model):
            eager = super().eager(model)
            right = eager.function

            def wrong(*inputs):
                with WrongTanh():
                    return right(*inputs)

            eager.function = wrong
            return eager
"""
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("project")]
needs_a_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")


def through_a_view(x, y):
    z = x.clone()
    first = z[0]
    z[:, 1:].mul_(y[:, :3]).T.add_(1)
    return first * 2, z


def old_value_and_new(x, y):
    old = x * 1
    x.unsqueeze_(0).squeeze_(0).relu_()
    y[1] = x[0]
    return old, x


def in_complex(x, y):
    return (torch.view_as_complex(x.view(3, 2, 2)) * torch.polar(y[:, :2].abs(), y[:, 2:])).conj().imag


def chunks(x, y):
    a, b = x.clone().chunk(2, 1)
    b.copy_(a.flip(0))
    return torch.add(a, b, out=torch.empty(3, 2)), y.T.contiguous().as_strided((2, 2), (1, 2), 1), x, x


@pytest.mark.parametrize(
    ("function", "with_gradients"),
    [*itertools.product([through_a_view, in_complex], [False, True]), (old_value_and_new, False), (chunks, False)],
)
def test_the_graph_and_its_source_give_what_the_function_gives(function, with_gradients, tmp_path):
    generator = torch.Generator().manual_seed(0)
    tensors = tuple(torch.randn(3, 4, generator=generator) for _ in "xy")
    model, call = TorchModel(function, "f", tmp_path), ModelCall(tensors, {}, ("x", "y"))
    if with_gradients:
        call = ModelCall(tensors, {}, ("x", "y"), model.recorded(call).call.changed, gradients=("x", "y"))
    file = TorchFile(model, call)
    written = {name.removeprefix("output "): output.resolve_neg() for name, output in file.program.as_written.items()}
    exact = Trace(file.graph, file.inputs).outputs
    executable = file.executable(Part(file.graph.nodes, file.inputs, file.graph.outputs))
    part = torch_models.load(Model("float32", [], executable.data.tobytes(), folder=str(tmp_path)))
    from_source = dict(zip(file.graph.outputs, part.plain()(*(tensor.clone() for tensor in tensors))))
    assert written.keys() == exact.keys()
    for name, output in written.items():
        np.testing.assert_allclose(exact[name], output, 1e-5, 1e-6, err_msg=name)
        np.testing.assert_allclose(from_source[name].resolve_neg(), output, 1e-5, 1e-6, err_msg=name)


def test_a_wrong_kernel_is_named_with_its_module_and_line(cli, project):
    project("net.py", NET)
    project("backends/faulty.py", FAULTY)
    assert cli("model", "net.py:build", "--grad").status == 0
    ran = cli("model", "net.py:build", "-b", "wrong-tanh", "--json", "run.json", "--repro", "out")
    assert ran.status == 1, ran.out
    culprit = json.loads(Path("run.json").read_text())["culprits"][0]
    assert (culprit["op"], culprit["stage"]) == ("tanh", "kernel")
    assert culprit["origin"]["module"] in ("0", "1")
    assert re.search(r"source +net.py:\d+: return x \+ torch.tanh", ran.out)
    on_the_real_torch = subprocess.run([sys.executable, "out/repro.py"], capture_output=True, text=True)
    assert on_the_real_torch.stdout.endswith("right\n"), on_the_real_torch.stderr


class Counting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(4)
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x, seen):
        seen += 1
        self.last = x
        self.total = self.total + x.sum(0)
        return self.norm(x)


def test_changed_arguments_and_buffers_are_outputs_and_the_module_is_left_as_it_was(tmp_path):
    module, seen = Counting(), torch.zeros(2)
    report = opdiff.model(module, (torch.randn(6, 4), seen))
    assert report.passed, report
    assert "left in training mode: norm" in str(report)
    report.save(json=tmp_path / "run.json")
    outputs = {check["op"] for check in json.loads((tmp_path / "run.json").read_text())["checks"]}
    assert {"output changed seen", "output changed self.total", "output changed self.norm.running_mean"} <= outputs
    assert not seen.any()
    assert not module.total.any()
    assert not hasattr(module, "last")
    assert not module.norm.running_mean.any()


@pytest.mark.parametrize(
    ("body", "words", "message"),
    [
        ("return torch.nn.Sequential(torch.nn.Dropout()), (torch.ones(3),)", [], "left in training mode: 0"),
        ("return torch.nn.Linear(2, 2)", [], "must return a module or a function, and its example inputs"),
        ("return torch.nn.Linear(2, 2), (torch.ones(3),)", [], "raises RuntimeError"),
        ("return 1 / 0", [], "raises ZeroDivisionError (net.py:3)"),
        ("return torch.relu, (torch.ones(3),)", ["-b", "litert"], "litert does not take torch models"),
        ("return torch.relu, (torch.ones(3),)", ["-b", "onnxruntime", "--grad"], "--grad needs a torch model on"),
        ("return torch.relu, (torch.ones(3),)", ["--max-error", "0.2"], "--max-error has no effect"),
    ],
)
def test_a_model_that_cannot_be_used_is_refused_with_the_reason(cli, project, body, words, message):
    project("net.py", f"import torch\ndef build():\n    {body}\n".encode())
    ran = cli("model", "net.py:build", *words)
    assert ran.status == 2
    assert message in ran.err


def test_the_function_must_be_named(cli, project):
    project("net.py", NET)
    assert "as in net.py:build" in cli("model", "net.py").err
    assert "did you mean 'build'" in cli("model", "net.py:biuld").err


def test_a_backward_function_that_is_not_the_slope_is_found_and_a_detach_is_not():
    class Halved(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, upstream: upstream.clone())

    x = torch.randn(5)
    assert (
        opdiff.model(lambda x: Halved.apply(x).sin() - x.detach().max(), x, grad=True).culprits[0].stage == "autograd"
    )
    assert opdiff.model(lambda x: x * x.detach(), x, grad=True)


STALE = """
    import torch
    from opdiff.backends.inductor import Inductor


    class Stale(Inductor):
        # It keeps the numbers of its first call.
        name = "stale"
        by_default = ()

        def __init__(self):
            capture = torch.compile

            def compile_(function, backend, **settings):
                first, function = [], capture(function, backend="eager")

                def compiled(x, *numbers):
                    first.append(numbers)
                    return function(x, *(first[0] if backend == "inductor" else numbers))

                return compiled

            torch.compile = compile_
            self.torch = torch
"""


def test_a_number_that_a_compiler_keeps_from_an_earlier_call_is_named(cli, project):
    project("backends/stale.py", STALE)
    project("net.py", "import torch\ndef build():\n    return lambda x, gain: x.exp() * gain, (torch.randn(4), 0.5)\n")
    ran = cli("model", "net.py:build", "-b", "stale")
    assert ran.status == 1, ran.out
    assert "it computes with 0.5, as in an earlier call, in the place of 1.5" in ran.out
    assert "stage      optimizer" in ran.out


def test_a_model_that_the_compiler_skips_is_no_pass(cli, project):
    project("backends/stale.py", STALE)
    project(
        "net.py",
        "import torch\ndef build():\n    return lambda x: torch.compiler.disable(torch.exp)(x), (torch.ones(4),)\n",
    )
    ran = cli("model", "net.py:build", "-b", "stale")
    assert ran.status == 3, ran.out
    assert "captured none of the model" in ran.out


def test_a_file_that_the_model_reads_is_found_from_the_working_folder(cli, project):
    torch.save(torch.nn.Linear(4, 2).state_dict(), "weights.pt")
    body = "net = torch.nn.Linear(4, 2); net.load_state_dict(torch.load('weights.pt')); return net, torch.ones(3, 4)"
    project("net.py", f"import torch\ndef build():\n    {body}\n")
    assert cli("model", "net.py:build").status == 0


@needs_a_compiler
def test_a_compiled_model_passes_on_other_values_numbers_and_sizes():
    def function(x, weight, gain):
        return functional.softmax(x @ weight * gain, -1)

    report = opdiff.model(function, (torch.randn(9, 16), torch.randn(16, 12), 0.5), backend="inductor", grad=True)
    assert report.passed, report
    assert "6 sets" in str(report)


@pytest.mark.simulator
def test_a_model_runs_on_executorch(cli, project):
    pytest.importorskip("executorch")
    project("net.py", NET)
    ran = cli("model", "net.py:build", "-b", "executorch")
    assert ran.status == 0, ran.out


class Varied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 3)
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x, gain):
        self.calls.add_(1)
        with torch.no_grad():
            floor = x.max(1)[0]
        y = (self.linear(x) - floor[:, None]).reshape(x.shape[0] * 3) * gain
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (y,)), x.clamp(max=torch.inf).split(2, 1)[0]


def saved(module, inputs, path, **options):
    torch.export.save(torch.export.export(module, inputs, **options), path)


def test_a_pt2_runs_as_it_is(cli):
    module, inputs = Varied(), (torch.randn(2, 4), 0.5)
    saved(module, inputs, "net.pt2", dynamic_shapes=({0: torch.export.Dim("batch")}, None))
    ran = cli("model", "net.pt2")
    assert ran.status == 0, ran.out + ran.err


def test_a_pt2_with_another_weight_than_its_module_fails_at_that_module():
    module, x = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 8)), torch.randn(2, 8)
    saved(module, (x,), "net.pt2", dynamic_shapes=({0: torch.export.Dim("batch")},))
    assert opdiff.model("net.pt2", x, reference=module)
    module[2].weight.data *= 1.01
    culprit = opdiff.model("net.pt2", x, reference=module).culprits[0]
    assert (culprit.stage, culprit.origin.module) == ("export", "2")


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def rewritten(ending, change):
    with zipfile.ZipFile("net.pt2") as source, zipfile.ZipFile("changed.pt2", "w") as changed:
        for name in source.namelist():
            changed.writestr(name, change(source.read(name)) if name.endswith(ending) else source.read(name))
    return "changed.pt2"


def test_nothing_in_a_pt2_is_run(cli):
    saved(torch.nn.Linear(4, 3), (torch.randn(2, 4),), "net.pt2", dynamic_shapes=({0: torch.export.Dim("batch")},))
    ran = cli("model", rewritten("model.pt", lambda _: pickle.dumps(MakesAFolder(), 2)))
    assert "holds a pickle that would run code" in ran.err
    ran = cli(
        "model",
        rewritten("models/model.json", lambda text: text.replace(b"torch.ops.aten.linear.default", b"os.mkdir")),
    )
    assert "has the op os.mkdir" in ran.err
    ran = cli(
        "model",
        rewritten(
            "models/model.json", lambda text: text.replace(b"Symbol(", b"__import__('os').mkdir('ran') or Symbol(")
        ),
    )
    assert ran.status == 0, ran.err
    assert not Path("ran").exists()
    Path("cut.pt2").write_bytes(Path("net.pt2").read_bytes()[:300])
    assert "truncated" in cli("model", "cut.pt2").err


def test_ops_whose_results_are_awkward_to_judge_pass():
    encoder = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()

    class Awkward(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = encoder

        def forward(self, x, padding):
            u, singular, _ = torch.linalg.svd(x[0])
            return self.encoder(x, src_key_padding_mask=padding), torch.fft.rfft(x).abs(), u * singular

    report = opdiff.model(Awkward(), (torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])))
    assert not report.culprits, report


@pytest.mark.parametrize("holder", ["Fields(y)", "types.SimpleNamespace(y=y)", "ModelOutput(y=y)"])
def test_the_gradient_of_an_output_in_any_object_is_judged(cli, project, holder):
    project(
        "net.py",
        f"""
        import dataclasses, types, torch
        {"from transformers.utils import ModelOutput" if "Model" in holder else ""}

        Fields = dataclasses.make_dataclass("Fields", ["y"])

        class WrongSlope(torch.autograd.Function):
            forward = staticmethod(lambda context, x: x * x)
            backward = staticmethod(lambda context, upstream: upstream)

        def model(x):
            y = WrongSlope.apply(x)
            return x.sin(), {holder}

        def build():
            return model, (torch.randn(4, 8),)
        """,
    )
    assert cli("model", "net.py:build", "--grad").data["culprits"][0]["kind"] == "gradient"


@pytest.mark.parametrize("text", ["sys.exit(0)", "def build(): return lambda x: sys.exit(0), (torch.ones(2),)"])
def test_a_model_that_exits_is_an_error(cli, project, text):
    project("net.py", f"import sys, torch\n{text}")
    ran = cli("model", "net.py:build")
    assert ran.status == 2
    assert "SystemExit (net.py:2)" in ran.err


def test_attention_under_inference_mode_is_judged_as_one_node():
    @torch.inference_mode()
    def attending(x):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x).tanh()

    report = opdiff.model(attending, torch.linspace(-2, 2, 128).view(1, 2, 8, 8))
    assert report.passed, report


def test_a_model_that_loses_an_output_when_it_is_pickled_is_not_blamed_on_the_backend():
    class Forgetful(torch.nn.Module):
        def __getstate__(self):
            return {**vars(self), "count": 1}

        def forward(self, x):
            return (x.tanh(), x.exp())[: self.count]

    model = Forgetful()
    model.count = 2
    with pytest.raises(UsageError, match="once it is pickled"):
        opdiff.model(model, torch.ones(4))


def test_an_observer_keeps_the_empty_buffers_that_it_had():
    observer = torch.ao.quantization.PerChannelMinMaxObserver()
    report = opdiff.model(torch.nn.Sequential(observer, torch.nn.Tanh()), torch.randn(4, 8))
    assert report.passed, report
    assert observer.min_val.shape == (0,)


@pytest.mark.parametrize("shapes", [((24, 32), (3, 32, 16)), ((3, 8, 32), (32, 24)), ((8, 24), (24, 16))])
def test_a_grouped_product_has_a_reference(shapes):
    torch.manual_seed(0)
    a, b = (torch.randn(shape).bfloat16() for shape in shapes)

    def grouped(a, b, offsets=(8, 16, 24)):
        return torch._grouped_mm(a, b, torch.tensor(offsets, dtype=torch.int32))

    options = {"inputs": (a, b), "without": ["sizes", "layouts"]}
    assert opdiff.check(grouped, grouped, **options).passed
    assert not opdiff.check(grouped, lambda a, b: grouped(a, b, (8, 24, 24)), **options).passed


def test_an_op_that_a_subclass_computes_in_secret_is_still_judged():
    class Secretive(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
            with torch._C._DisableTorchDispatch():
                return op(*args, **(kwargs or {}))

    def product(x):
        return x @ torch.Tensor._make_subclass(Secretive, weight)

    weight, x = torch.linspace(-1, 2, 64).view(8, 8), torch.linspace(0, 1, 32).view(4, 8)
    report = opdiff.check(product, lambda x: x @ weight, inputs=x, without=["sizes", "layouts"])
    assert report.passed, report


def test_a_tensor_subclass_is_judged_by_the_plain_ops_that_it_runs():
    from torch.testing._internal.two_tensor import TwoTensor

    x = torch.linspace(-1, 1, 64)
    report = opdiff.model(lambda x: TwoTensor(x, 2 * x).exp().b, x)
    assert report.passed, report
    with pytest.raises(UsageError, match="is a TwoTensor, and no plain tensor"):
        opdiff.model(lambda x: TwoTensor(x, 2 * x).exp(), x)
