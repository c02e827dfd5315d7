"""Runs a case's builder in this process, under the debugger."""

from __future__ import annotations

import pdb
from collections.abc import Mapping
from functools import partial

from ..core.errors import UsageError
from ..core.tensor import Tensor
from ..graphs.onnx.building import OnnxBuilder
from ..worker.backend import Backend, Model
from .case import keywords_for
from .expected import problem_of
from .plan import Check


def step_through(check: Check, backends: Mapping[str, type[Backend]]) -> None:
    """Stops at the builder's first line. A compiled format runs eagerly, so that its tensors have values."""
    problem, format_name = problem_of(check.case, check.variant, check.dtype), check.target.format
    builder = check.case.builder(format_name, check.variant)
    if builder is None:
        raise UsageError("--pdb steps through a builder, and a borrowed check has none")
    keywords = keywords_for(builder, check.variant, problem.storage)
    if format_name == "onnx":
        graph = OnnxBuilder(check.case.name)
        symbols = {spec.name: graph.input(spec.name, spec.dtype, spec.shape) for spec in problem.specs}
        symbols |= {name: graph.constant(array, array.dtype.name, name) for name, array in problem.constants.items()}
        pdb.runcall(builder, graph, *map(symbols.get, check.variant.operands), **keywords)
        return
    given = {
        **{spec.name: spec for spec in problem.specs},
        **{name: Tensor.of(x) for name, x in problem.constants.items()},
    }
    operands = [given.get(name) for name in check.variant.operands]
    model = Model(problem.storage, problem.specs, b"", partial(pdb.runcall, builder), operands, keywords)  # type: ignore[arg-type]
    backend = backends.get(format_name, check.target.backend)
    inputs = problem.inputs(check.input_class, check.seed)
    backend().build(model, check.target.options).run([Tensor.of(array) for array in inputs.values()])
