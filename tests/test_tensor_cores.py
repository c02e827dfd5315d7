"""Honest products on a bit-exact model of each GPU's tensor cores pass through every door, and faulty ones fail."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from onnx_text import save
from tensor_cores import GPUS, flash_attention, in_parts, product, with_half_sums
from torch.nn import functional

import opdiff
from opdiff.core.arithmetic import of_a_gpu
from opdiff.core.errors import UsageError
from opdiff.core.exact import Exact
from opdiff.core.tolerance import Tolerance
from opdiff.judge.blocks import compare_in_blocks
from opdiff.judge.outputs import Context

pytestmark = pytest.mark.slow

FLOAT8 = torch.float8_e4m3fn
LONGEST = 16384
ONE_SHAPE = ["sizes", "layouts", "state"]
VALUES = {"signed": torch.randn, "positive": torch.rand}
RECORDED = {"fp16": torch.half, "bf16": torch.bfloat16, "tf32": torch.float, "E4M3": FLOAT8, "E5M2": torch.float8_e5m2}


@pytest.mark.skipif("TENSOR_CORE_RECORDINGS" not in os.environ, reason="TENSOR_CORE_RECORDINGS names no .npz file")
@pytest.mark.parametrize(
    ("device", "gpu", "types"),
    [
        ("A100", "ampere", ["fp16", "bf16", "tf32"]),
        ("Ada", "ampere", RECORDED),
        ("H100", "hopper", RECORDED),
        ("B200", "blackwell", ["fp16", "bf16", "tf32"]),  # its float8 was recorded on its float16 cores
    ],
)
def test_the_model_gives_every_bit_of_the_recordings(device, gpu, types):
    """The recordings are those of north-numerical-computing/MATLAB-tensor-core: d = a . b + c, row by row."""
    recordings = np.load(os.environ["TENSOR_CORE_RECORDINGS"])
    for name in types:
        a, b, c, d = (torch.from_numpy(recordings[f"{device}/{name}/{part}"]) for part in "abcd")
        got = product(gpu, a[:, None].to(RECORDED[name]), b[..., None].to(RECORDED[name]), c[:, None, None])
        assert torch.equal(got.flatten(), d), name


@pytest.mark.parametrize(("gpu", "kept"), [("ampere", 0.0), ("hopper", 2.0**-23)])
def test_the_model_cuts_each_term_below_its_last_bit(gpu, kept):
    a, b = torch.tensor([[1, *[2.0**-12] * 4]]).half(), torch.tensor([1, *[2.0**-13] * 4]).half()[:, None]
    assert product(gpu, a, b).item() == 1 + kept


@pytest.mark.parametrize(
    ("capability", "names"), [(7, ()), (8, ("ampere",)), (9, ("hopper",)), (10, ("blackwell",)), (12, ("blackwell",))]
)
def test_a_compute_capability_has_its_arithmetic(capability, names):
    assert of_a_gpu(capability) == names


def factors(values, terms, dtype=torch.half, rows=16):
    generator = torch.Generator().manual_seed(terms)
    return tuple(VALUES[values](shape, generator=generator).to(dtype) for shape in ((rows, terms), (terms, 24)))


def in_float32(a, b):
    return a.float() @ b.float()


def without_a_term(gpu, a, b):
    return product(gpu, a[..., :-1], b[..., :-1, :])


BACKENDS = f"""
    import sys
    import torch
    from opdiff.backends.onnxruntime import OnnxRuntime
    from opdiff.backends.torch import Torch
    from opdiff.worker.backend import Option
    from opdiff.worker.torch_tensors import from_torch, to_torch

    sys.path.append({str(Path(__file__).parent)!r})
    import tensor_cores

    KERNELS = dict(
        honest=lambda gpu, a, b: tensor_cores.product(gpu, a, b).to(a.dtype),
        lossy=lambda gpu, a, b: tensor_cores.product(gpu, a[..., :-1], b[..., :-1, :]).to(a.dtype),
        narrow=lambda gpu, a, b: tensor_cores.with_half_sums(gpu, a, b, 16).to(a.dtype),
        high=lambda gpu, a, b: (1.1 * tensor_cores.product(gpu, a, b)).to(a.dtype),
        moved=lambda gpu, a, b, s, t: s * t * tensor_cores.in_parts(gpu, a, b, 128).sum(0),
        unmoved=lambda gpu, a, b, s, t: s * t * tensor_cores.product(gpu, a, b),
    )
    OPTIONS = dict(
        kernel=Option("honest", tuple(KERNELS), "what runs in its place"),
        also=Option("ieee", ("ieee", "tf32", "half-sums"), "an arithmetic beside the GPU's"),
    )

    def on_the_model(title, base, major):
        gpu = dict(zip((8, 9, 10), tensor_cores.GPUS))[major]

        def build(self, model, options):
            program, kernel = base.build(self, model, options), KERNELS[options["kernel"]]
            program.run = lambda inputs: [from_torch(kernel(gpu, *map(to_torch, inputs)))]
            return program

        members = dict(
            __module__=__name__,
            name=f"{{title.lower()}}-{{gpu}}",
            by_default=(),
            options=base.options | OPTIONS,
            build=build,
            versions=lambda self: base.versions(self) | {{"compute-capability": f"{{major}}.0"}},
            arithmetic_for=classmethod(lambda cls, options, cpu: (options["also"],)),
        )
        globals()[f"{{title}}{{major}}"] = type(f"{{title}}{{major}}", (base,), members)

    for major in (8, 9, 10):
        on_the_model("Onnx", OnnxRuntime, major)
        on_the_model("Torch", Torch, major)
"""


@pytest.fixture
def backends(project):
    project("backends/modelled.py", BACKENDS)


def by_assert_close(gpu, kernel, a, b):
    try:
        opdiff.assert_close(kernel(gpu, a, b), a.double() @ b.double(), arithmetic=gpu)
    except AssertionError:
        return False
    return True


def by_check(gpu, kernel, a, b):
    return opdiff.check(in_float32, partial(kernel, gpu), inputs=(a, b), arithmetic=gpu, without=ONE_SHAPE)


def onnx_product(a, b):
    kind = {torch.half: "float16", torch.float: "float"}[a.dtype]
    ports = f"{kind}{list(a.shape)} a, {kind}{list(b.shape)} b"
    return save(f"g ({ports}) => ({kind}[{len(a)}, {b.shape[1]}] y) {{ y = MatMul(a, b) }}")


@pytest.mark.parametrize("terms", [512, 4096, LONGEST])
@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize("gpu", GPUS)
def test_assert_close_passes_an_honest_product(gpu, values, terms):
    for dtype in (torch.half, torch.bfloat16):
        a, b = factors(values, terms, dtype)
        for got in (product(gpu, a, b), product(gpu, a, b).to(dtype)):
            opdiff.assert_close(got, a.double() @ b.double(), arithmetic=gpu)


@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize("fault", [without_a_term, with_half_sums])
@pytest.mark.parametrize("door", [by_assert_close, by_check])
def test_a_faulty_product_fails(door, fault, values):
    assert not door("ampere", fault, *factors(values, 4096))


def truncated_to_float16(x):
    return (x.view(torch.int32) & -(1 << 13)).view(torch.float32)


@pytest.mark.parametrize("op", [torch.tanh, torch.sigmoid, torch.exp, partial(torch.softmax, dim=-1), in_float32])
@pytest.mark.parametrize("fault", [lambda y: y * (1 - 1e-4), lambda y: y * (1 + 1e-4), truncated_to_float16])
def test_assert_close_takes_no_other_small_error_for_a_cut(op, fault):
    a, b = factors("signed", 512)
    exact = op(a, b).double() if op is in_float32 else op(a.double())
    with pytest.raises(AssertionError):
        opdiff.assert_close(fault(exact.float()), exact, arithmetic="ampere")


def test_a_scale_leaves_a_named_arithmetic_in_force():
    a, b = factors("positive", LONGEST)
    got, exact = product("hopper", a, b), a.double() @ b.double()
    opdiff.assert_close(got, exact, scale=exact, arithmetic="hopper")
    with pytest.raises(AssertionError, match="tensor cores"):
        opdiff.assert_close(got, exact, scale=exact)


def test_a_failure_that_fits_tensor_cores_says_so():
    a, b = factors("positive", LONGEST)
    with pytest.raises(AssertionError, match="tensor cores"):
        opdiff.assert_close(product("hopper", a, b), a.double() @ b.double())
    report = opdiff.check(in_float32, partial(product, "hopper"), inputs=(a, b), without=ONE_SHAPE)
    assert "it would pass with arithmetic='hopper'" in str(report)


@pytest.mark.parametrize(("dtype", "name"), [(torch.float, "tf32"), (FLOAT8, "float8-factors")])
@pytest.mark.parametrize("values", VALUES)
def test_assert_close_allows_for_narrow_factors_only_when_told(values, dtype, name):
    a, b = factors(values, 1024, dtype)
    got, exact = in_parts("hopper", a, b, 128).sum(0), a.double() @ b.double()
    opdiff.assert_close(got, exact, arithmetic=["hopper", name])
    with pytest.raises(AssertionError):
        opdiff.assert_close(got, exact, arithmetic="hopper")


def test_assert_close_refuses_an_arithmetic_that_it_cannot_apply():
    with pytest.raises(UsageError, match="must know the op"):
        opdiff.assert_close(torch.ones(4), torch.ones(4), arithmetic="half-steps")


@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize("gpu", GPUS)
def test_check_passes_an_honest_product(gpu, values):
    report = by_check(gpu, product, *factors(values, LONGEST))
    assert report.passed, report


@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize(
    ("gpu", "backend", "dtype"),
    [("ampere", "onnx", torch.half), ("hopper", "onnx", torch.float), ("blackwell", "torch", torch.half)],
)
def test_a_model_passes_with_an_honest_product(backends, gpu, backend, dtype, values):
    a, b = factors(values, LONGEST, dtype)
    model = onnx_product(a, b) if backend == "onnx" else torch.matmul
    report = opdiff.model(model, (a, b), backend=f"{backend}-{gpu}:also=tf32")
    assert report.passed, report


@pytest.mark.parametrize(("kernel", "passes"), [("honest", True), ("lossy", False), ("narrow", False)])
def test_a_backend_gets_its_arithmetic_from_its_compute_capability(backends, kernel, passes):
    report = opdiff.run("matmul/batched", f"onnx-ampere:kernel={kernel}", "float16")
    assert report.passed == passes, report
    assert all("ampere" in check.arithmetic for check in report.checks)


@pytest.mark.parametrize("gpu", GPUS)
def test_the_catalogues_product_passes(gpu):
    def kernel(a, b):
        return product(gpu, a, b).to(a.dtype)

    shapes = {"a": (16, LONGEST), "b": (LONGEST, 24)}
    report = opdiff.check("matmul", kernel, "float16", shapes=shapes, arithmetic=gpu, without=ONE_SHAPE)
    assert report.passed, report


@pytest.mark.parametrize("gpu", GPUS)
def test_flash_attention_passes(gpu):
    generator = torch.Generator().manual_seed(0)
    q, k, v = (torch.randn(1, 1, length, 32, generator=generator).half() for length in (16, 2048, 2048))
    kernel, reference = partial(flash_attention, gpu), functional.scaled_dot_product_attention
    report = opdiff.check(reference, kernel, inputs=(q, k, v.abs()), arithmetic=gpu, without=ONE_SHAPE)
    assert report.passed, report


def by_blocks_of_scales(a, b, scales):
    return (a.float() * scales.repeat_interleave(128, 1)) @ b.float()


def scaled(a, b, s, t):
    return torch._scaled_mm(a, b, s, t, out_dtype=torch.float32)


@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize(("blocks", "passes"), [(32, True), (31, False)])
def test_a_float8_kernel_must_apply_each_block_of_scales(values, blocks, passes):
    def kernel(a, b, scales):
        scales = torch.cat([scales[:, :blocks], scales[:, : 32 - blocks]], 1)
        return (in_parts("hopper", a, b, 128) * scales.T[..., None]).sum(0)

    scales = torch.rand(16, 32, generator=torch.Generator().manual_seed(0)) + 0.5
    inputs = (*factors(values, 4096, FLOAT8), scales)
    report = opdiff.check(by_blocks_of_scales, kernel, inputs=inputs, arithmetic="hopper", without=ONE_SHAPE)
    assert report.passed == passes, report


@pytest.mark.parametrize("terms", [4096, LONGEST])
@pytest.mark.parametrize("values", VALUES)
def test_a_float8_sum_that_is_never_moved_is_named(backends, values, terms):
    inputs = (*factors(values, terms, FLOAT8), torch.tensor(0.5), torch.tensor(0.3))

    def kernel(a, b, s, t):
        return s * t * product("hopper", a, b)

    report = opdiff.check(scaled, kernel, inputs=inputs, arithmetic="hopper", without=ONE_SHAPE)
    assert "never moved to float32" in str(report)
    assert opdiff.model(scaled, inputs, backend="torch-hopper:kernel=moved").passed
    assert "never moved to float32" in str(opdiff.model(scaled, inputs, backend="torch-hopper:kernel=unmoved"))


@pytest.mark.parametrize(
    ("kernel", "values", "verdict"),
    [("narrow", "signed", "PASS"), ("high", "signed", "too far from zero"), ("high", "positive", "leaves no digit")],
)
def test_half_sums_excuse_no_common_factor(backends, kernel, values, verdict):
    a, b = factors(values, 4096)
    report = opdiff.model(onnx_product(a, b), (a, b), backend=f"onnx-hopper:also=half-sums,kernel={kernel}")
    assert report.passed == (verdict == "PASS"), report
    assert verdict in str(report)


def test_assert_close_passes_a_product_with_padding_and_a_mask():
    a, b = factors("positive", 8192, rows=24)
    got, exact = product("hopper", a, b), a.double() @ b.double()
    for hidden in (
        lambda y: functional.pad(y, (0, 0, 0, 8192)),
        lambda y: y + torch.full((24, 24), -torch.inf).triu(1),
    ):
        opdiff.assert_close(hidden(got), hidden(exact), arithmetic="hopper")


def test_a_declared_arithmetic_excuses_no_other_formula_or_factor():
    x, _ = factors("signed", 512, torch.float)
    a, b = factors("positive", 512)
    for got, exact, arithmetic in (
        (functional.gelu(x, approximate="tanh"), functional.gelu(x.double()), "tf32"),
        (x * 1.0015, x.double(), "tf32"),
        ((1.03 * in_float32(a, b)).half(), a.double() @ b.double(), "half-sums"),
    ):
        with pytest.raises(AssertionError):
            opdiff.assert_close(got, exact, arithmetic=arithmetic)


def test_a_float8_weight_leaves_the_data_both_signs():
    x, weight = factors("positive", 64, torch.float)
    inputs = (x, weight.to(FLOAT8))
    assert not opdiff.check(in_float32, lambda x, w: in_float32(x.abs(), w), inputs=inputs, without=ONE_SHAPE)


def test_each_block_of_a_large_output_is_tested_for_a_common_error():
    exact = np.random.default_rng(0).standard_normal((4, 1 << 17)).astype(np.float32)
    got, wide = exact * np.float32([[1], [1], [1], [1.1]]), np.abs(exact).astype(float) / 4
    expected = Exact(exact.astype(float), dtype="float32", slack=wide, scatter=wide)
    context = Context("float32", lambda dtype: Tolerance(0, 1e-6, 0, "the test"))
    assert "too far from zero" in compare_in_blocks(got, expected, context).defect.message


def test_a_gpus_arithmetic_does_not_hide_the_other_gelu():
    x, _ = factors("signed", 512)
    reference = partial(functional.gelu, approximate="tanh")
    report = opdiff.check(reference, functional.gelu, inputs=(x,), arithmetic="hopper", without=ONE_SHAPE)
    assert not report.passed


@pytest.mark.parametrize("size", [1, 0.2])
def test_assert_close_takes_no_other_epsilon_for_a_cut(size):
    x = size * torch.randn(64, 64, 256, generator=torch.Generator().manual_seed(0))
    with pytest.raises(AssertionError):
        opdiff.assert_close((x.var(-1) + 1e-5).rsqrt(), (x.double().var(-1) + 1e-6).rsqrt(), arithmetic="hopper")
