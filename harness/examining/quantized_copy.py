"""The second question about a quantized model: is this graph still its original?"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ..core.coverage import Coverage
from ..core.model_details import Culprit, CulpritKind, Fidelity, Stage
from ..core.numerics import HUGE
from ..core.result import Result
from ..core.tensor import Array
from ..core.text import listed
from ..core.verdicts import Symptom
from ..diagnosis.model.damage import DamageRanking
from ..diagnosis.model.half_precision import largest_relative_error
from ..diagnosis.model.quantization import Ranges
from ..diagnosis.model.quantized_weights import WeightPair, WeightPairing
from ..diagnosis.model.regions import Side
from ..diagnosis.model.subject import NodeFinding, Subject, mismatch
from ..graphs.graph import Value
from ..graphs.values import is_array, is_float
from ..oracle.trace import Trace
from .examination import Examination
from .given_inputs import InputSet

_MAY_NEED_INPUTS = "these inputs were generated; if the model was calibrated on others, give some of those as --inputs"
_NEEDS_INPUTS = "but the generated inputs lie beyond the range that it was calibrated on, so it needs --inputs"
_LABEL_DTYPES = ("bool", "int32", "int64")
_FEW_CLIPPED = 0.01
_MOST_DECIBELS = 300.0


@dataclass
class _Sums:
    """Running sums over all the values of one output."""

    squared_errors: float = 0.0
    squared_originals: float = 0.0
    squared_outputs: float = 0.0
    products: float = 0.0
    rows: int = 0
    agreeing_rows: int = 0
    wrong_labels: int = 0

    def add(self, got: Array, exact: Array) -> None:
        if exact.ndim and exact.shape[-1] > 1:
            agrees = got.argmax(-1) == exact.argmax(-1)
            self.rows += agrees.size
            self.agreeing_rows += int(np.count_nonzero(agrees))
        is_finite = np.isfinite(exact)
        got, exact = np.nan_to_num(got[is_finite], nan=HUGE).clip(-HUGE, HUGE), exact[is_finite]
        self.squared_errors += float(np.square(got - exact).sum())
        self.squared_originals += float(np.square(exact).sum())
        self.squared_outputs += float(np.square(got).sum())
        self.products += float(got @ exact)

    def add_labels(self, got: Array, exact: Array) -> None:
        """The error of labels is the share of them that differs."""
        agreeing = int(np.count_nonzero(got == exact))
        self.rows += got.size
        self.agreeing_rows += agreeing
        self.wrong_labels += got.size - agreeing
        self.squared_originals += got.size
        self.squared_outputs += got.size
        self.products += agreeing

    def fidelity(self, max_error: float) -> Fidelity:
        if self.squared_originals:
            error = min(math.sqrt(self.squared_errors / self.squared_originals), HUGE)
        else:
            error = float(self.squared_errors > 0)
        error = error or self.wrong_labels / max(self.rows, 1)
        decibels = -20 * math.log10(error) if error else _MOST_DECIBELS
        cosine = self.products / (math.sqrt(self.squared_outputs) * math.sqrt(self.squared_originals) or 1.0)
        return Fidelity(error, max_error, decibels, cosine, self.agreeing_rows / self.rows if self.rows else None)


@dataclass(frozen=True)
class _Sample:
    input_set: InputSet
    error: float = 0.0
    exact: Mapping[str, Value] = field(default_factory=dict)
    """The original's outputs, by the names of the quantized graph's."""


class QuantizedCopy:
    """Holds a quantized model against its original, over all the ordinary sets of inputs together."""

    def __init__(self, subject: Subject, max_error: float) -> None:
        self.subject = subject
        self.max_error = max_error
        self.ranges = Ranges()
        self._sums: dict[str, _Sums] = {}
        self._not_compared: dict[str, str] = {}
        self._unpaired: list[str] = []
        self._weights: list[WeightPair] | None = None
        self._worst: _Sample | None = None

    def add(self, input_set: InputSet, trace: Trace) -> None:
        self.ranges.add(trace)
        self._worst = self._worst or _Sample(input_set)

    def add_outputs(self, input_set: InputSet, outputs: Mapping[str, Array], exact: Mapping[str, Value]) -> None:
        """`outputs` are the backend's, and `exact` the original's under the same names."""
        arrays = {name: value for name, value in exact.items() if is_array(value)}
        for name, got in outputs.items():
            value = arrays.get(name)
            if value is None:
                self._not_compared[f"output {name}"] = "it has no reference"
            elif got.shape != value.shape:
                self._not_compared[f"output {name}"] = "it has another shape than the original's"
            elif got.dtype.name in _LABEL_DTYPES:  # an index that is off by one is as wrong as any
                self._sums.setdefault(name, _Sums()).add_labels(got, value)
            else:
                self._sums.setdefault(name, _Sums()).add(got.astype(np.float64), value.astype(np.float64))
        floats = {name: value for name, value in arrays.items() if is_float(value)}
        error = largest_relative_error(outputs, floats)
        if self._worst is None or error >= self._worst.error:
            self._worst = _Sample(input_set, error, floats)

    def wrong_weights(self, original: Trace) -> list[NodeFinding]:
        """The first call compares the weights with the original's. A later call gives no findings."""
        if self._weights is not None:
            return []
        allowed = self.subject.limits.weight_steps
        pairing = WeightPairing(self.subject.graph, Side(original), allowed)
        self._weights, self._unpaired = list(pairing.pairs()), pairing.unpaired
        findings = []
        for pair in sorted(self._weights, key=lambda pair: -pair.steps_off):
            if pair.steps_off > allowed:
                node, message, used = pair.node, pair.describe(allowed), pair.steps_off / allowed
                culprit = Culprit(node.name, node.op, CulpritKind.GRAPH, used, message)
                culprit = replace(culprit, origin=pair.counterpart.origin, stage=Stage.QUANTIZATION)
                result = mismatch(self.subject.unjudged(node.name, node.op), Symptom.GRAPH, message, used)
                findings.append(NodeFinding(culprit, result))
        return findings

    @property
    def _clips_its_inputs(self) -> bool:
        graph, saturation = self.subject.graph, self.ranges.saturation
        readers = [node for port in graph.inputs for node in graph.consumers.get(port.name, ())]
        return any(saturation.get(node.name, 0.0) > _FEW_CLIPPED for node in readers)

    def _verdict(self, fidelity: Fidelity, is_generated: bool) -> Result:
        unjudged, used = self.subject.unjudged("the original", "the outputs"), fidelity.error / self.max_error
        if used <= 1:
            return unjudged.concluded(Coverage(outputs=1), is_wrong=False)
        message = f"the outputs are {fidelity.error:.2g} from the original's, relative, and may be {self.max_error:g}"
        if is_generated and self._clips_its_inputs:
            return unjudged.concluded(Coverage(outputs=1, elements_skipped=1), False, f"{message}; {_NEEDS_INPUTS}")
        return replace(
            mismatch(unjudged, Symptom.GRAPH, message, used), causes=(_MAY_NEED_INPUTS,) if is_generated else ()
        )

    def conclude(self, found: Examination) -> tuple[list[NodeFinding], list[Result]]:
        """Adds its figures to the examination, and gives its finding, or a result that names no node."""
        if self._worst is None:
            return [], []
        found.saturation = self.ranges.saturation
        found.range_used = self.ranges.using_less_than(self.subject.limits.little_of_its_range)
        ranking = DamageRanking(self.subject.graph, self._worst.input_set.inputs, self._weights or ())
        found.damage = ranking.ranked()
        if self._unpaired:
            found.notes.append(f"these weights have no counterpart in the original: {listed(self._unpaired, 3)}")
        found.not_compared = {**found.not_compared, **self._not_compared}
        if not self._sums:
            return [], []
        found.fidelity = max((sums.fidelity(self.max_error) for sums in self._sums.values()), key=lambda one: one.error)
        result = self._verdict(found.fidelity, self._worst.input_set.is_generated)
        if not result.verdict.wrong or not found.damage:
            return [], [result]
        found.unquantizing = ranking.fewest_to_unquantize(found.damage, self._worst.exact, self.max_error)
        node = next(node for node in self.subject.graph.nodes if node.name == found.damage[0].node)
        culprit = Culprit(node.name, node.op, CulpritKind.QUANTIZATION, result.used, result.message)
        return [NodeFinding(culprit, result)], []
