"""Judges each node on the backend's own inputs to it, so that what it inherits cannot be blamed on it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from ..config.tolerances import Tolerances
from ..core import dtypes
from ..core.exact import Exact, Leeway, sizes
from ..core.model_details import Culprit
from ..core.result import Result
from ..core.tensor import Array
from ..diagnosis import reading
from ..judging.assessment import assess
from ..judging.outputs import Comparison, Context, compare_one
from ..planning.targets import Target
from . import noise
from .findings import NodeFinding
from .graph import Graph, attributes, label, reads
from .interpreter import MISSING, Interpreter, Scaled
from .nudging import Nudger
from .operators import NoReference, is_array, is_float, wide

_CASES = {"MatMul": "matmul", "RMSNormalization": "rms_norm", "NonMaxSuppression": "nms"}


def case_name(op: str) -> str:
    """For the overrides in tolerances.yaml."""
    return _CASES.get(op) or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", op).lower().replace("normalization", "norm")


@dataclass
class Replay:
    findings: list[NodeFinding] = field(default_factory=list)
    unjudged: dict[str, str] = field(default_factory=dict)
    """By node, the reason."""
    choices: dict[str, Array] = field(default_factory=dict)
    """The backend's answer where several are right, or none is known: what follows must be judged from there."""
    decisions: dict[str, Array] = field(default_factory=dict)
    """Its integers and booleans that depend on floats, where rounding may tip them."""
    had_a_choice: bool = False
    """Whether any node has more than one right answer."""
    errors: dict[str, tuple[float, float]] = field(default_factory=dict)
    """By node, its kernel's relative error and the share of its allowance that this uses."""
    inherited: dict[str, float] = field(default_factory=dict)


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
                exacts = Interpreter(self.graph, Scaled()).exact(node, self.values)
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

    def _standards(self, node: onnx.NodeProto, name: str, exact: Exact, context: Context) -> Iterator[Exact]:
        """The plain one first; then wider ones, for what the node's inputs do not show."""
        unscaled = exact.scale is None
        own = (sizes(exact.value) if is_float(exact.value) else 0.0) if unscaled else exact.scale
        yield replace(exact, scale=own)
        nudger = Nudger(self.graph, node, name, self.values, unscaled)
        if exact.dtype not in dtypes.ALL_FLOATS:
            others = [Leeway(np.True_, other) for other in nudger.other_answers(exact.value)]
            yield replace(exact, scale=0.0, leeway=(*exact.leeway, *others))
            return
        halves = [read for read in nudger.ulps if self.graph.types.get(read) in dtypes.HALVES]
        if any(read in self.graph.producers and np.isinf(self.values[read]).any() for read in halves):
            # It is shown as infinite, and may be finite inside.
            unknown = np.isinf(exact.value) if node.op_type == "Cast" else np.True_
            exact = replace(exact, leeway=(*exact.leeway, Leeway(unknown)))
        own = noise.guessed_scale(node, exact.value) if unscaled else own
        stol = context.tolerance_for(exact.dtype or "").stol or np.inf
        for allowance in nudger.allowances(exact.value):
            yield replace(exact, scale=own + allowance / stol)  # the rule has no term of its own for this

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
        for standard in self._standards(node, name, exact, context):
            comparison = compare_one(got, standard, context)
            if comparison.errors is None or comparison.passes(context.tolerance_for):
                break
        return standard, comparison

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
        decides = node.op_type not in ("Shape", *noise.QUANTIZERS) and any(
            is_float(self.values.get(n)) for n in node.input
        )
        for name, (exact, comparison) in judged.items():
            is_open, errors = bool(shown[name].leeway), comparison.errors
            self.replay.had_a_choice |= is_open or bool(exact.review)
            if exact.review or (is_open and errors and not np.array_equal(errors.exact, exact.value, equal_nan=True)):
                self.replay.choices[name] = wide(self.values[name])
            elif decides and not is_float(exact.value):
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
        self.replay.findings.append(NodeFinding(culprit, result, [node], inputs, expected))
