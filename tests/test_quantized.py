"""Quantized dtypes, and what must hold of any output."""

import numpy as np
import torch

import opdiff

# A backend that adds a fixed error to the real runtime's 16-bit results.
NOISY = """
    from opdiff.backends.onnxruntime import OnnxRuntime
    from opdiff.worker.wire import Tensor

    class Noisy(OnnxRuntime):
        name = "noisy"

        def build(self, model, options):
            program = super().build(model, options)
            run = program.run
            program.run = lambda inputs: [Tensor.of(y.array + 0.2 * (model.dtype == "qint16")) for y in run(inputs)]
            return program
"""


def test_qdq_graphs_and_litert_conversions_pass_within_their_steps(cli):
    ran = cli("run", "tanh", "mul", "-b", "onnxruntime:optimizer=off", "-b", "litert", "-d", "qint8,qint16,fp8")
    assert ran.verdicts == {"pass"}
    by_id = ran.checks
    errors = [by_id[f"tanh/3x347-quantized.normal/{dtype}/litert"]["max_error"] for dtype in ("qint8", "qint16")]
    assert errors[0] > 20 * errors[1] > 0
    assert by_id["tanh/3x347-quantized.normal/qint8/litert"]["precision"] == "int8"
    assert by_id["tanh/3x347-quantized.normal/qint16/litert"]["precision"] == "int16"
    assert not any(check["dtype"] == "float8" for check in by_id.values() if check["backend"] == "litert")
    assert by_id["mul/3x347-quantized.normal/qint8/litert"]["saturated"] == 0
    assert by_id["mul/3x347-quantized.extremes/qint8/litert"]["saturated"] > 0
    assert "saturation:" in ran.out


def test_steps_in_the_yaml_change_the_verdict(cli, project):
    words = ("run", "tanh/3x347-quantized.normal", "-b", "onnxruntime", "-d", "int8")
    assert cli(*words).status == 0
    project("tolerances.yaml", "overrides: [{op: tanh, steps: 0.05}]")
    assert "0.05 steps from tolerances.yaml:1" in cli(*words).out
    project("tolerances.yaml", "overrides: [{op: tanh, stol: 0, atol: 0}]")
    assert cli(*words).status == 0
    project("tolerances.yaml", "dtypes: {qint8: {atol: 1}}")
    assert "take steps" in cli(*words).err


def test_sixteen_bits_that_come_out_worse_than_eight_are_flagged(cli, project):
    project("backends/noisy.py", NOISY)
    ran = cli("run", "sigmoid", "-b", "noisy", "-d", "qint8,qint16")
    assert ran.status == 1, ran.out
    assert "16 bits came out worse than 8" in ran.out
    assert "break what must always hold: probabilities lie in [0, 1]" in ran.out
    assert "worse than 8" not in cli("run", "sigmoid", "-b", "onnxruntime", "-d", "qint8,qint16").out


def test_saturating_passes_and_wrapping_around_fails():
    def product(limit):
        return lambda a, b: limit(a.double() * b.double()).float()

    problem = next(c for c in opdiff.check("mul", torch.mul, "qint8").checks if "extremes" in c.id)
    assert problem.saturated
    assert opdiff.check("mul", product(lambda y: y.clamp(-8.5, 8.5)), "qint8")
    assert not opdiff.check("mul", product(lambda y: (y + 8.5).remainder(17) - 8.5), "qint8")


def test_an_index_out_of_range_is_named_as_such():
    report = opdiff.check("arg_max", lambda x, axis, **_: np.full(7, 67))
    assert "such as 67, break what must always hold: an index lies inside its axis" in str(report)
