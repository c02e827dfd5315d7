"""The second question about a quantized model: is this graph still its original?"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ..core.coverage import Coverage
from ..core.model_details import Culprit, CulpritKind, Fidelity, Stage
from ..core.numerics import HUGE
from ..core.result import Result
from ..core.tensor import Array
from ..core.text import listed
from ..core.verdicts import Symptom
from ..graphs.values import is_array, is_float
from ..inputs.for_graphs.given_inputs import InputSet
from ..oracle.interpreter import Values
from ..oracle.trace import Trace
from .conversion.original import Original
from .conversion.regions import Side
from .examination import Examination
from .quantization import LOST_BIAS, Ranges
from .quantized.damage import DamageRanking, Measure
from .quantized.fidelity import OutputFidelity, OutputPart, Sources, rank, sources_of
from .quantized.weights import WeightPair, WeightPairing, has_lost_its_bias
from .runtime.half_precision import largest_relative_error
from .runtime.set_run import SetRun
from .subject import NodeFinding, Subject

_MAY_NEED_INPUTS = "these inputs were generated; if the model was calibrated on others, give some of those as --inputs"
_NEEDS_INPUTS = "but the generated inputs lie beyond the range that it was calibrated on, so it needs --inputs"
_TOO_FEW = "but so few values may be that small by chance, so it needs more --inputs"
_LABEL_DTYPES = ("bool", "int32", "int64")


@dataclass(frozen=True)
class _Sample:
    input_set: InputSet
    error: float = 0.0
    exact: Mapping[str, Array] = field(default_factory=dict)
    """The original's outputs, by the names of the quantized graph's."""
    sources: Mapping[str, Sources] = field(default_factory=dict)

    def error_in(self, part: OutputPart) -> Measure:
        """Measures how far this part of some outputs is from that of others."""
        if not part.is_within_an_output or part.output not in self.sources:
            return largest_relative_error
        among = part.among(self.sources[part.output])

        def of_the_part(outputs: Values) -> Values:
            value = outputs.get(part.output)
            return {part.output: value[among]} if is_array(value) and value.shape == among.shape else {}

        return lambda outputs, others: largest_relative_error(of_the_part(outputs), of_the_part(others))


class QuantizedCopy:
    """Holds a quantized model against its original, over all the ordinary sets of inputs together."""

    def __init__(self, subject: Subject, max_error: float) -> None:
        self.subject = subject
        self.max_error = max_error
        self.ranges = Ranges()
        self._outputs: dict[str, OutputFidelity] = {}
        self._not_compared: dict[str, str] = {}
        self._unpaired: list[str] = []
        self._weights: list[WeightPair] | None = None
        self._worst: _Sample | None = None

    def add(self, run: SetRun, original: Original | None, original_trace: Trace) -> list[NodeFinding]:
        """The first run that is held against the original also gives the findings on the weights."""
        self.ranges.add(run.trace)
        self._worst = self._worst or _Sample(run.input_set)
        if original is None or len(run.outcome.outputs) != len(self.subject.graph.outputs):
            return []
        sample = self._add_outputs(run, original_trace, original.output_names)
        if sample.error >= self._worst.error:
            self._worst = sample
        return list(self._wrong_weights(Side(original_trace))) if self._weights is None else []

    def _add_outputs(self, run: SetRun, original: Trace, original_names: Mapping[str, str]) -> _Sample:
        exact, sources, limits = original.outputs, {}, self.subject.tolerances.limits
        floats: dict[str, Array] = {}
        for name, got in run.got.items():
            value = exact.get(original_names[name])
            if not is_array(value):
                self._not_compared[f"output {name}"] = "it has no reference"
                continue
            if got.shape != value.shape:
                self._not_compared[f"output {name}"] = "it has another shape than the original's"
                continue
            gathered = self._outputs.setdefault(name, OutputFidelity(name, limits.models))
            if got.dtype.name in _LABEL_DTYPES:  # an index that is off by one is as wrong as any
                gathered.add_labels(got, value)
                continue
            sources[name] = sources_of(original, original_names[name], value, limits.unknown_op)
            gathered.add(got.astype(np.float64), value.astype(np.float64), sources[name])
            if is_float(value):
                floats[name] = value
        return _Sample(run.input_set, largest_relative_error(run.got, floats), floats, sources)

    def _wrong_weights(self, original: Side) -> Iterator[NodeFinding]:
        graph, allowed = self.subject.graph, self.subject.limits.weight_steps
        pairing = WeightPairing(graph, original, allowed)
        self._weights, self._unpaired = list(pairing.pairs()), pairing.unpaired
        for pair in sorted(self._weights, key=lambda pair: -pair.steps_off):
            if pair.steps_off > allowed:
                yield self._finding(pair, pair.describe(allowed), pair.steps_off / allowed)
            elif has_lost_its_bias(pair, graph, original, self.subject.limits.least_bias):
                yield self._finding(pair, LOST_BIAS, HUGE)

    def _finding(self, pair: WeightPair, message: str, used: float) -> NodeFinding:
        node, origin = pair.node, pair.counterpart.origin
        culprit = Culprit(node.name, node.op, CulpritKind.GRAPH, used, message, origin=origin, stage=Stage.QUANTIZATION)
        return self.subject.finding(culprit, Symptom.GRAPH)

    @property
    def _clips_its_inputs(self) -> bool:
        graph, saturation = self.subject.graph, self.ranges.saturation
        readers = [node for port in graph.inputs for node in graph.consumers.get(port.name, ())]
        return any(saturation.get(node.name, 0.0) > self.subject.limits.few_clipped for node in readers)

    def _verdict(self, part: OutputPart, fidelity: Fidelity, is_generated: bool) -> Result:
        unjudged, used = self.subject.unjudged("the original", "the outputs"), fidelity.used
        if used <= 1:
            return unjudged.concluded(Coverage(outputs=1), is_wrong=False)
        message = fidelity.in_words("the original's")
        if part.may_be_small_by_chance:
            return unjudged.concluded(Coverage(outputs=1, elements_skipped=1), False, f"{message}; {_TOO_FEW}")
        if is_generated and self._clips_its_inputs:
            return unjudged.concluded(Coverage(outputs=1, elements_skipped=1), False, f"{message}; {_NEEDS_INPUTS}")
        return replace(
            unjudged.refuted(Symptom.GRAPH, message, used), causes=(_MAY_NEED_INPUTS,) if is_generated else ()
        )

    def conclude(self, found: Examination) -> tuple[list[NodeFinding], list[Result]]:
        """Adds its figures to the examination, and gives its finding, or a result that names no node."""
        if self._worst is None:
            return [], []
        found.saturation = self.ranges.saturation
        found.range_used = self.ranges.using_less_than(self.subject.limits.little_of_its_range)
        by_output = (output.worst(self.max_error) for output in self._outputs.values())
        part, found.fidelity = max(by_output, key=lambda one: rank(one[0], one[1].used), default=(OutputPart(""), None))
        measure = self._worst.error_in(part)
        ranking = DamageRanking(self.subject.graph, self._worst.input_set.inputs, self._weights or (), measure)
        found.damage = ranking.ranked()
        if self._unpaired:
            found.notes.append(f"these weights have no counterpart in the original: {listed(self._unpaired, 3)}")
        found.not_compared = {**found.not_compared, **self._not_compared}
        if found.fidelity is None:
            return [], []
        result = self._verdict(part, found.fidelity, self._worst.input_set.is_generated)
        if not result.verdict.wrong or not found.damage:
            return [], [result]
        found.unquantizing = ranking.fewest_to_unquantize(found.damage, self._worst.exact, found.fidelity.max_error)
        node = next(node for node in self.subject.graph.nodes if node.name == found.damage[0].node)
        culprit = Culprit(node.name, node.op, CulpritKind.QUANTIZATION, result.used, result.message)
        return [NodeFinding(culprit, result)], []
