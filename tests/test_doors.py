"""One fault gets one verdict and one cause, through whichever door it comes."""

from pathlib import Path

import numpy as np
import pytest
import torch
from doors import CANDIDATES, OPS
from onnx_text import save

import opdiff
from opdiff.backends.inductor import Compiled
from opdiff.backends.torch import Eager
from opdiff.core.tensor import Tensor
from opdiff.worker.backend import ChangedInput

BACKENDS = f"""
    import sys
    import torch
    from opdiff.backends.onnxruntime import OnnxRuntime
    from opdiff.backends.torch import Torch
    from opdiff.worker.backend import Option
    from opdiff.worker.torch_tensors import from_torch

    sys.path.append({str(Path(__file__).parent)!r})
    from doors import CANDIDATES

    OPTION = {{"row": Option("0", tuple(map(str, range(len(CANDIDATES)))), "the candidate that runs in its place")}}

    def replaced(program, options):
        function = list(CANDIDATES.values())[int(options["row"])].function
        program.run = lambda inputs: [from_torch(function(*(torch.from_numpy(one.array) for one in inputs)))]
        return program

    class InOnnx(OnnxRuntime):
        name, by_default, options = "in-onnx", (), {{**OnnxRuntime.options, **OPTION}}

        def build(self, model, options):
            return replaced(super().build(model, options), options)

    class InTorch(Torch):
        name, by_default, options = "in-torch", (), OPTION

        def build(self, model, options):
            return replaced(super().build(model, options), options)
"""


def examples(candidate):
    generator, dtype = torch.Generator().manual_seed(0), getattr(torch, candidate.dtype)
    return tuple(torch.randn(shape, generator=generator).to(dtype) for shape in OPS[candidate.op].shapes.values())


def on(backend, candidate):
    return f"{backend}:row={list(CANDIDATES.values()).index(candidate)}"


def run_on_a_backend(candidate):
    checks = f"{candidate.op}/{OPS[candidate.op].variant}.normal"
    return opdiff.run(checks, on("in-onnx", candidate), candidate.dtype)


def check_with_an_op(candidate):
    def kernel(*tensors, **attributes):
        return candidate.function(*tensors)

    where = {"dim": -1} if candidate.op == "softmax" else None
    return opdiff.check(candidate.op, kernel, candidate.dtype, where=where, without=["layouts", "state"])


def check_with_a_reference(candidate):
    reference = OPS[candidate.op].reference
    return opdiff.check(reference, candidate.function, inputs=examples(candidate), without=["sizes", "layouts"])


def model_in_onnx(candidate):
    op, inputs, kind = OPS[candidate.op], examples(candidate), candidate.dtype.removesuffix("32")
    ports = ", ".join(f"{kind}{list(shape)} {name}" for name, shape in op.shapes.items())
    path = save(f"g ({ports}) => ({kind}{list(op.reference(*inputs).shape)} y) {{ y = {op.onnx} }}")
    return opdiff.model(path, inputs, backend=on("in-onnx", candidate))


def model_in_torch(candidate):
    return opdiff.model(OPS[candidate.op].reference, examples(candidate), backend=on("in-torch", candidate))


DOORS = [run_on_a_backend, check_with_an_op, check_with_a_reference, model_in_onnx, model_in_torch]


@pytest.mark.slow
@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize("name", CANDIDATES)
def test_every_door_gives_the_same_verdict_and_cause(project, name, door):
    project("backends/replaced.py", BACKENDS)
    candidate = CANDIDATES[name]
    report = door(candidate)
    assert report.passed == (candidate.verdict == "pass"), report
    if not report.passed:
        assert candidate.verdict.upper() in str(report)
        assert candidate.cause in str(report)


IGNORES_STRIDES = """
    from opdiff.backends.torch import Torch

    class Blind(Torch):
        name, by_default = "blind", ()

        def build(self, model, options):
            program = super().build(model, options)
            program.function = lambda x: [x.as_strided(x.shape, x.contiguous().stride()).tanh()]
            return program
"""


def test_a_backend_that_ignores_strides_fails_as_such_a_kernel_does(project):
    project("backends/blind.py", IGNORES_STRIDES)
    (failure,) = opdiff.run("tanh/3x347", "blind", "float32").failures
    assert failure.id == "tanh/3x347.normal/float32/blind"
    assert failure.patterns == ("layout",)


def test_a_compiled_function_may_change_only_the_inputs_that_eager_mode_changes(monkeypatch):
    inputs = [Tensor.of(np.ones(3, np.float32))]
    monkeypatch.setattr(torch, "compile", lambda function, **settings: lambda x: [x.neg_()])
    in_place = Compiled(Eager(lambda x: [x.neg_()], "float32", "cpu"), {"compiler": "eager"})
    assert in_place.run(inputs)[0].array.tolist() == [-1, -1, -1]
    with pytest.raises(ChangedInput):
        Compiled(Eager(lambda x: [x.neg()], "float32", "cpu"), {"compiler": "eager"}).run(inputs)
