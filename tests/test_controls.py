"""What the rounded run does is honest, and what rounding cannot explain is not."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from onnx_text import normal, save
from torch.nn import functional

import opdiff

X = torch.from_numpy(normal(32, 64))
SMALL = {"without": ["sizes", "layouts"]}


def repeated_add(x):
    for _ in range(100):
        x = x + 0.001
    return x


@pytest.mark.parametrize(("change", "status"), [("y", 0), ("y + 1e-6", 1)])
def test_a_hundred_roundings_that_lean_one_way_are_no_fault_of_a_runtime(cli, faulty, change, status):
    faulty(change)
    adds = " ".join(f"x{index + 1} = Add(x{index}, k)" for index in range(100))
    save(f"g (float[4, 16] x0) => (float[4, 16] x100) {{ {adds} }}", k=np.float32(0.001))
    np.save("x.npy", normal(4, 16))
    backend = "faulty:optimizer=off" if status else "onnxruntime:optimizer=off"
    ran = cli("model", "model.onnx", "--inputs", "x.npy", "-b", backend)
    assert ran.status == status, ran.out


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("function", [repeated_add, lambda x: functional.silu(x) * x.flip(0)])
def test_a_reference_passes_against_itself(function, dtype):
    report = opdiff.check(function, function, inputs=(X.to(dtype),), **SMALL)
    assert report.passed, report


def test_the_control_excuses_no_other_error():
    assert not opdiff.check(repeated_add, lambda x: repeated_add(x) + 1e-4, inputs=(X,), **SMALL)


def residual(x, scale=1.0):
    return x - (x / scale).bfloat16().float() * scale


@pytest.mark.parametrize("scale", [1.0, 3.0])
def test_a_result_that_is_made_of_a_rounding_may_not_leave_it_out(scale):
    def reference(x):
        return residual(x, scale)

    report = opdiff.check(reference, reference, inputs=(X,), **SMALL)
    assert report.passed, report
    assert opdiff.check(reference, lambda x: torch.zeros_like(x), inputs=(X,), **SMALL).failures


@pytest.mark.parametrize(
    ("last", "status"), [("y = Add(f, b)", 0), ("y = Sub(x, f)", 1), ("y = Cast<to = 1>(h)", 1)], ids=str
)
def test_a_runtime_may_keep_more_digits_unless_the_result_is_made_of_the_rounding(cli, project, last, status):
    project(
        "backends/keeping.py",
        """
        from dataclasses import replace
        import onnx
        from opdiff.backends.onnxruntime import OnnxRuntime

        class Keeping(OnnxRuntime):
            name = "keeping"

            def build(self, model, options):
                proto = onnx.load_from_string(model.data)
                if "h" not in [port.name for port in (*proto.graph.input, *proto.graph.output)]:
                    for node in proto.graph.node:
                        if node.op_type == "Cast":
                            node.attribute[0].i = onnx.TensorProto.FLOAT
                    del proto.graph.value_info[:]
                return super().build(replace(model, data=proto.SerializeToString()), options)
        """,
    )
    back = "" if "(h)" in last else "f = Cast<to = 1>(h)"
    save(f"g (float[4, 16] x) => (float[4, 16] y) {{ h = Cast<to = 10>(x) {back} {last} }}", b=normal(16))
    np.save("x.npy", normal(4, 16))
    ran = cli("model", "model.onnx", "--inputs", "x.npy", "-b", "keeping")
    assert ran.status == status, ran.out


def test_an_output_that_shows_nothing_is_not_vouched_for_by_another():
    def reference(x):
        return 2 * x, (x.mean().sigmoid() * 2e-3 + 1.0) - 0.999

    report = opdiff.check(reference, lambda x: (2 * x, x.new_zeros(())), inputs=(X.bfloat16(),), **SMALL)
    assert not report.judged, report


@pytest.mark.parametrize("error", [0, 1])
def test_a_whole_number_that_the_dtype_holds_is_exact(error):
    def kernel(a, b):
        quotient = (a.double() // b.double()).to(a.dtype)
        return quotient + error * (quotient.abs() > 128)

    inputs = (torch.arange(400, 720, 5).bfloat16(), torch.full((64,), 3.0).bfloat16())
    report = opdiff.check(lambda a, b: a // b, kernel, inputs=inputs, keeps=["a", "b"], **SMALL)
    assert report.passed == (error == 0), report


def test_an_input_that_is_only_named_as_a_mask_gets_other_values_too(cli, faulty):
    faulty("abs(y)")
    save("g (float[3, 16] masked_image) => (float[3, 16] y) { y = Tanh(masked_image) }")
    ran = cli("model", "model.onnx", "-b", "faulty")
    assert ran.status == 1, ran.out
    assert "any values in masked_image" in ran.out


def test_a_workspace_that_only_the_float64_kernel_fills_is_no_finding():
    torch.manual_seed(0)
    report = opdiff.model(torch.nn.EmbeddingBag(5, 2, mode="sum"), torch.tensor([[0, 0, 0, 2, 4]]), grad=True)
    assert report.passed, report


@pytest.mark.slow
def test_a_compiled_result_may_not_lie_in_an_arguments_memory(project):
    project(
        "backends/sharing.py",
        """
        from opdiff.backends.torch import Eager, Torch

        class Sharing(Torch):
            name = "sharing"

            def build(self, model, options):
                loaded = self.eager(model).loaded
                function = loaded.compiled(lambda _: lambda x: x) if loaded.is_whole else loaded.plain()
                return Eager(function, model.dtype, self.device, loaded)
        """,
    )
    assert opdiff.model(lambda x: x.view(x.shape), X, backend="sharing").passed
    assert "lies in the memory of the argument x" in str(opdiff.model(lambda x: x * 1, X, backend="sharing"))


def test_a_gradient_whose_terms_cancel_is_judged_as_zero():
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Linear(64, 8), torch.nn.BatchNorm1d(8), torch.nn.Tanh())
    report = opdiff.model(layers, X, grad=True)
    assert report.passed, report


@pytest.mark.parametrize(("outlier", "others", "is_off"), [(0.012, 1, False), (0.2, 1, True), (0, 20, True)])
def test_one_huge_activation_neither_decides_nor_hides_a_modules_error(outlier, others, is_off):
    locating = pytest.importorskip("opdiff.generation.locating")
    exact = normal(4096, dtype="float64")
    honest, got = (exact + 0.005 * size * normal(4096, seed=seed) for seed, size in ((1, 1), (2, others)))
    exact[0], honest[0], got[0] = 1e4, 1e4, 1e4 * (1 + outlier)
    locator = locating.ModuleLocator(None, None, SimpleNamespace(dtype="bfloat16"), factor=4)
    assert locator._is_off(got, exact, honest) == is_off


@pytest.mark.parametrize("error", [0, 1])
def test_a_models_whole_number_is_exact_too(project, error):
    project(
        "backends/dividing.py",
        f"""
        from opdiff.backends.torch import Eager, Torch

        def quotient(a, b):
            exact = (a.double() // b.double()).to(a.dtype)
            return (exact + {error} * (exact > 128),)

        class Dividing(Torch):
            name = "dividing"

            def build(self, model, options):
                return Eager(quotient, model.dtype, self.device)
        """,
    )
    inputs = (torch.arange(400, 720, 5).bfloat16(), torch.full((64,), 3.0).bfloat16())
    report = opdiff.model(lambda a, b: a // b, inputs, backend="dividing")
    assert report.passed == (error == 0), report


def test_a_quotient_may_be_rounded_to_float32_before_it_is_made_whole():
    report = opdiff.model(lambda a, b: a.div(b, rounding_mode="trunc"), (torch.arange(1.0, 9), torch.full((8,), 0.1)))
    assert report.passed, report


def test_noise_that_is_too_large_to_square_still_earns_an_allowance():
    def reference(x):
        return (x * 3 - x * 2 - x).exp()

    x = torch.full((64,), 9920.0).bfloat16()
    assert not opdiff.check(reference, reference, inputs=(x,), keeps="x", without=["sizes", "layouts"]).failures


def test_an_overflow_on_the_way_to_a_subnormal_result_is_the_references_own():
    def sigmoid(x):
        return 1 / (1 + (-x).exp())

    x = torch.linspace(-13, 2, 64).half()
    assert not opdiff.check(sigmoid, sigmoid, inputs=(x,), keeps="x", without=["sizes", "layouts"]).failures


def test_a_quotient_may_be_a_product_with_a_rounded_reciprocal(cli, faulty):
    faulty("(x.astype('f4') * np.float16(2**-0.5).astype('f4')).astype('f2')")
    save("g (float16[64, 64] x) => (float16[64, 64] y) { y = Div(x, k) }", k=np.float16(2**0.5))
    ran = cli("model", "model.onnx", "-b", "faulty")
    assert ran.status == 0, ran.out


def test_a_product_with_a_single_number_may_not_be_truncated(cli, faulty):
    faulty("((x.astype('f4') * np.float32(np.float16(0.7))).view('u4') & 0xFFFFE000).view('f4').astype('f2')")
    save("g (float16[64, 64] x) => (float16[64, 64] y) { y = Mul(x, k) }", k=np.float16(0.7))
    ran = cli("model", "model.onnx", "-b", "faulty")
    assert ran.status == 1, ran.out
    assert "as truncation leaves them" in ran.out


class Applying(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("stored", [lambda x: torch.full_like(x, 0.1), lambda x: x.masked_fill(x > 0, 0.1)])
def test_a_number_is_rounded_when_it_is_stored_in_a_tensor(stored):
    report = opdiff.model(Applying(lambda x: x - stored(x)), ((X * 1e-3 + 0.1).half(),), backend="torch")
    assert report.passed, report


@pytest.mark.parametrize(
    ("mode", "factor", "passes"), [("linear", 1.7, True), ("linear", 2, False), ("nearest-exact", 3, False)]
)
def test_only_a_coordinate_that_rounds_widens_the_allowance_of_a_resize(mode, factor, passes):
    def resized(x):
        return functional.interpolate(x, scale_factor=factor, mode=mode)

    signal = torch.from_numpy(normal(1, 1, 4000))
    report = opdiff.check(resized, lambda x: resized(x) + 1e-4, inputs=(signal,), **SMALL)
    assert next(result.verdict.agrees for result in report.checks if "examples" in result.id) == passes
