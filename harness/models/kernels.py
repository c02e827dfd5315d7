"""Judges each node on the backend's own inputs to it, so that what it inherits cannot be blamed on it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from .. import dtypes
from ..catalog.exact import Exact, Leeway, sizes
from ..config.tolerances import Tolerances
from ..diagnosis import reading
from ..judging.assessment import assess
from ..judging.outputs import Comparison, Context, compare_one
from ..judging.result import Culprit, Result
from ..planning.targets import Target
from ..worker.wire import Array
from . import noise
from .findings import Finding
from .graph import Graph, attributes, label, reads
from .interpreter import MISSING, Hooks, Interpreter
from .operators import NoReference, is_array, is_float, wide

# A few draws now and then underestimate one element among thousands, so a node that still fails gets many.
_NUDGES = (8, 32)
_CASES = {
    "MatMul": "matmul",
    "LayerNormalization": "layer_norm",
    "RMSNormalization": "rms_norm",
    "NonMaxSuppression": "nms",
}
_CASES |= {
    "BatchNormalization": "batch_norm",
    "GroupNormalization": "group_norm",
    "InstanceNormalization": "instance_norm",
}


def case_name(op: str) -> str:
    """For the overrides in tolerances.yaml."""
    return _CASES.get(op) or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", op).lower()


@dataclass
class Replay:
    findings: list[Finding] = field(default_factory=list)
    unjudged: dict[str, str] = field(default_factory=dict)
    """By node, the reason."""
    choices: dict[str, Array] = field(default_factory=dict)
    """The backend's answer where several are right, or none is known: what follows must be judged from there."""
    decisions: dict[str, Array] = field(default_factory=dict)
    """Its integers and booleans that depend on floats, where rounding may tip them."""
    errors: dict[str, tuple[float, float]] = field(default_factory=dict)
    """By node, its kernel's relative error and the share of its allowance that this uses."""
    inherited: dict[str, float] = field(default_factory=dict)


class _Nudged(noise.Perturbed):
    """Inside a node that holds a graph, or that has no scale of its own."""

    def operands(self, node: onnx.NodeProto, operands: list[Any]) -> list[Any]:
        return operands


class Replayer:
    def __init__(
        self, graph: Graph, traced: Mapping[str, Any], tolerances: Tolerances, target: Target, blank: Result
    ) -> None:
        self.graph = graph
        self.values = dict(traced)
        self.tolerances = tolerances
        self.target = target
        self.blank = blank
        self.replay = Replay()

    def run(self, exact_trace: Mapping[str, Any]) -> Replay:
        for node in self.graph.nodes:
            try:
                exacts = Interpreter(self.graph).exact(node, self.values)
            except NoReference as error:
                self.replay.unjudged[label(node)] = str(error)
                self.replay.choices |= {name: wide(self.values[name]) for name in node.output if name in self.values}
                continue
            shown = {name: exact for name, exact in zip(node.output, exacts) if name in self.values}
            self.values |= {name: exact.value for name, exact in zip(node.output, exacts) if name and name not in shown}
            if shown:
                self._judge(node, shown)
                self.replay.inherited[label(node)] = max(
                    noise.relative(e.value, exact_trace.get(n)) for n, e in shown.items()
                )
        return self.replay

    def _nudged(self, node: onnx.NodeProto, seed: int, every_input: bool) -> list[Exact]:
        rng, values = (
            np.random.default_rng(seed),
            {name: Interpreter(self.graph).value(name, self.values) for name in reads(node)},
        )
        for name, x in values.items():
            if is_float(x) and (every_input or (x.dtype.name in dtypes.HALVES and name in self.graph.producers)):
                values[name] = np.asarray(
                    wide(x)
                    + dtypes.ulp(wide(x), self.graph.types.get(name) or x.dtype.name) * rng.uniform(-0.5, 0.5, x.shape)
                )
        return Interpreter(self.graph, _Nudged(self.graph, seed) if every_input else Hooks()).exact(node, values)

    def _with_input_noise(self, node: onnx.NodeProto, name: str, exact: Exact, draws: int) -> Exact:
        """A runtime that works in float32 hands its next node more digits and range than it shows in a half type.

        For an op without a scale, the same runs measure one.
        """
        place, unscaled = list(node.output).index(name), exact.scale is None
        try:
            runs = [self._nudged(node, seed, unscaled)[place].value for seed in range(draws)]
        except NoReference:
            runs = []
        runs = [run for run in runs if is_array(run) and run.shape == exact.value.shape]
        if exact.dtype not in dtypes.ALL_FLOATS:
            return replace(exact, scale=0.0, leeway=(*exact.leeway, *(Leeway(np.True_, run) for run in runs)))
        with np.errstate(all="ignore"):
            moved = sizes(np.max([sizes(run - exact.value) for run in runs], axis=0)) if runs else 0.0
        halves = [
            self.values[n]
            for n in reads(node)
            if n in self.graph.producers and self.graph.types.get(n) in dtypes.HALVES and is_float(self.values.get(n))
        ]
        hidden = any(np.isinf(wide(x)).any() for x in halves)  # shown as infinite, and perhaps finite inside
        leeway = (
            (*exact.leeway, Leeway(np.True_ if node.op_type != "Cast" else np.isinf(exact.value)))
            if hidden
            else exact.leeway
        )
        scale = sizes(exact.value) + noise.rms(exact.value) if unscaled else exact.scale
        tolerance = self._context(node).tolerance_for(exact.dtype or "")
        # The rule has no term for this, so it goes into the scale.
        return replace(exact, scale=scale + 4 * moved / (tolerance.stol or np.inf), leeway=leeway)

    def _context(self, node: onnx.NodeProto) -> Context:
        op = case_name(node.op_type)
        dtype = next(
            (self.graph.types[n] for n in node.input if self.graph.types.get(n) in dtypes.ALL_FLOATS), "float32"
        )
        return Context(
            dtype,
            lambda name: self.tolerances.find(op, self.target.labels, name),
            self.target.conventions,
            attributes(node),
        )

    def _compared(self, node: onnx.NodeProto, name: str, exact: Exact, context: Context) -> tuple[Exact, Comparison]:
        got = self.values[name]
        exact = replace(exact, dtype=exact.dtype or got.dtype.name)
        plain = (
            replace(exact, scale=sizes(exact.value) if is_float(exact.value) else 0.0) if exact.scale is None else exact
        )
        comparison = compare_one(got, plain, context)
        for draws in _NUDGES:
            if comparison.errors is None or comparison.passes(context.tolerance_for):
                break
            plain = self._with_input_noise(node, name, exact, draws)
            comparison = compare_one(got, plain, context)
        return plain, comparison

    def _judge(self, node: onnx.NodeProto, shown: Mapping[str, Exact]) -> None:
        context = self._context(node)
        judged = {name: self._compared(node, name, exact, context) for name, exact in shown.items()}
        comparisons = [comparison for _, comparison in judged.values()]
        outputs = [self.values[name] for name in judged]
        found = assess(comparisons, context.tolerance_for)
        error = max(noise.relative(got, exact.value) for got, exact in zip(outputs, shown.values()))
        self.replay.errors[label(node)] = (error, max(found.used, 1e9 * bool(found.firm)))
        if found.symptoms:
            self._blame(node, found.applied_to(self.blank), outputs, judged, context)
            return
        for name, (exact, comparison) in judged.items():
            if exact.review or (
                shown[name].leeway
                and comparison.errors
                and not np.array_equal(comparison.errors.exact, exact.value, equal_nan=True)
            ):
                self.replay.choices[name] = wide(self.values[name])
            elif (
                not is_float(exact.value)
                and any(is_float(self.values.get(n)) for n in node.input)
                and node.op_type not in ("Shape", *noise.QUANTIZERS)
            ):
                self.replay.decisions[name] = wide(self.values[name])

    def _blame(
        self,
        node: onnx.NodeProto,
        result: Result,
        outputs: Sequence[Array],
        judged: Mapping[str, tuple[Exact, Comparison]],
        context: Context,
    ) -> None:
        inputs = {name: self.values[name] for name in reads(node) if self.values.get(name, MISSING) is not MISSING}
        first = next((x for x in inputs.values() if is_array(x)), None)
        exacts, comparisons = [exact for exact, _ in judged.values()], [comparison for _, comparison in judged.values()]
        read = reading.read(
            outputs, exacts, comparisons, context.tolerance_for, first, context.attributes.get("axis", -1)
        )
        result = reading.annotated(replace(result, id=label(node), op=node.op_type), read)
        expected = {
            name: replace(
                exact,
                scale=one.errors.allowance(context.tolerance_for(one.errors.dtype))
                if one.errors and not one.what
                else 0.0,
            )
            for name, (exact, one) in judged.items()
        }
        culprit = Culprit(label(node), node.op_type, "kernel", self.replay.errors[label(node)][1], result.message)
        self.replay.findings.append(Finding(culprit, result, [node], inputs, expected))
