"""What differs between a converted graph and its original, beyond what the conversion's own rounding explains."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from ..core import dtypes
from ..core.exact import Exact, sizes
from ..core.model_details import Culprit
from ..core.result import Result
from ..core.tensor import Array
from ..core.verdicts import Symptom, Verdict
from ..judging.elements import distance
from . import noise, pairing
from .findings import NodeFinding
from .graph import Graph, attributes, label, reads, subgraphs
from .interpreter import MISSING, Hooks, Interpreter
from .operators import PRODUCTS, NoReference, is_array, is_float, wide
from .pairing import before_casts, is_float_cast

_FLOOR = 3e-7
"""Of a tensor's size: two roundings of an attribute, which is float32 in every graph."""
# The float16 converters keep a constant's magnitude between these two, or between float16's own limits.
_CLAMPED_BELOW, _CLAMPED_ABOVE = 1.2e-7, 1e4
_BLOCK = 1 << 22


def unexplained(ours: Array, theirs: Array) -> Array:
    """The flat indices at which a constant is not the original, rounded to its type. It goes block by block."""
    found, dtype = [], ours.dtype.name
    for start in range(0, ours.size, _BLOCK):
        a, b = (x.reshape(-1)[start : start + _BLOCK] for x in (ours, theirs))
        suspects = np.flatnonzero(a != (dtypes.cast(b, dtype) if is_float(a) and a.itemsize < b.itemsize else b))
        a, b = wide(a[suspects]), wide(b[suspects])
        differs = (a == a) | (b == b)
        if is_float(ours) and ours.dtype != theirs.dtype:
            differs &= ~(distance(a, b, dtype) < dtypes.ulp(b, dtype))
            if dtype == "float16":
                tiny, huge = np.maximum(abs(a), abs(b)) <= _CLAMPED_BELOW, np.minimum(abs(a), abs(b)) >= _CLAMPED_ABOVE
                clamped = (np.sign(a) == np.sign(b)) & ((abs(a) == _CLAMPED_ABOVE) | (abs(b) > 65504))
                differs &= ~(tiny | (huge & clamped))
        found.append(start + suspects[differs])
    return np.concatenate(found) if found else np.zeros(0, int)


def _describe_constant(name: str, ours: Array, theirs: Array, where: Array) -> str:
    now, before = (f"{float(x.flat[where[0]]):.6g}" for x in (ours, theirs))
    if ours.size == 1:
        return f"the constant {name} is {now}, and the reference has {before}"
    rows = np.unique(where // max(ours.size // len(ours), 1))
    in_rows = f", all in row {rows[0]}" if len(rows) == 1 and ours.ndim > 1 else ""
    place = [int(index) for index in np.unravel_index(where[0], ours.shape)]
    return (
        f"the weight {name} differs in {len(where)} of {ours.size} values{in_rows}: "
        f"at {place} it is {now}, and the reference has {before}"
    )


def _changed_attributes(node: onnx.NodeProto, twin: onnx.NodeProto) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, onnx.GraphProto):
            return "a graph"
        return f"{value:.6g}" if isinstance(value, float) else "not set" if value is None else str(value)[:60]

    ours, theirs = attributes(node), attributes(twin)
    return "; ".join(
        f"its attribute {key} is {shown(ours.get(key))}, and the reference has {shown(theirs.get(key))}"
        for key in {**ours, **theirs}
        if ours.get(key) != theirs.get(key)
    )


class _Restored(Hooks):
    """The candidate with its honest roundings undone: the original's constants, and none of the added casts.

    With `forced`, each paired tensor is then replaced by the original's, so that a change shows at its own node alone.
    """

    def __init__(self, comparison: GraphComparison, forced: bool, seed: int | None = None) -> None:
        self.comparison = comparison
        self.forced = forced
        self.rng = None if seed is None else np.random.default_rng(seed)
        self.seen: dict[str, Any] = {}

    def constant(self, name: str, array: Any) -> Any:
        comparison = self.comparison
        if name in comparison.honest:
            return comparison.reference.operand(comparison.pairs[name])
        if self.rng is None or name not in comparison.new_weights:
            return array
        if is_float(array):
            return noise.rounded_at_random(array, comparison.candidate.types[name], self.rng)
        return wide(array) + self.rng.choice([-1, 0, 0, 0, 0, 0, 0, 1], array.shape)

    def operands(self, node: onnx.NodeProto, operands: list[Any]) -> list[Any]:
        if self.rng is not None and node.op_type in noise.QUANTIZERS and is_float(operands[0]):
            return noise.off_by_steps(node, operands, self.rng)
        return operands

    def known(self, node: onnx.NodeProto, operands: list[Any]) -> list[Any] | None:
        if is_float_cast(self.comparison.candidate, node) and not self.comparison.has_the_same_cast(node):
            return operands[:1]
        return None if node.op_type in noise.QUANTIZERS else self.comparison.as_in_the_original(node, operands)

    def output(self, node: onnx.NodeProto, name: str, exact: Exact) -> Any:
        theirs = self.comparison.original(name)
        if not is_array(theirs) or not is_array(exact.value) or is_float(theirs) != is_float(exact.value):
            return exact.value
        if self.forced or name in self.comparison.candidate.outputs:
            same = exact.value is theirs or np.array_equal(exact.value, theirs, equal_nan=is_float(theirs))
            self.seen[name] = theirs if same else exact.value  # no second copy of what has not changed
        return theirs if self.forced and theirs.shape == exact.value.shape else exact.value


@dataclass
class Changes:
    findings: list[NodeFinding] = field(default_factory=list)
    errors: dict[str, float] = field(default_factory=dict)
    """By node, the relative error that the change of the graph makes there."""
    local: dict[str, Array] = field(default_factory=dict)
    """By the original's tensor, what the candidate gives for it from the original's inputs, where that differs."""


class GraphComparison:
    def __init__(
        self, candidate: Graph, reference: Graph, trace: Mapping[str, Any], own: Mapping[str, Any], blank: Result
    ) -> None:
        """`trace` has the original's tensors, and `own` the candidate's."""
        self.candidate, self.reference, self.trace, self.blank = candidate, reference, trace, blank
        self.inputs = {value.name: own[value.name] for value in candidate.inputs}
        self.pairs = pairing.pairs(candidate, reference, (own, trace))
        self.honest: set[str] = set()
        self.changed: dict[str, str] = {}
        for name in candidate.constants.keys() & self.pairs.keys():
            if self.pairs[name] in reference.constants:
                self._compare_constant(name)
        quantized = ("int8", "uint8", "int16")
        self.new_weights = {
            name
            for name, tensor in candidate.constants.items()
            if name not in self.honest
            and (
                candidate.types[name] in dtypes.ALL_FLOATS
                or (candidate.types[name] in quantized and len(tensor.dims) > 1)
            )
        }

    def _compare_constant(self, name: str) -> None:
        ours, theirs = self.candidate.constant(name), self.reference.constant(self.pairs[name])
        if ours.shape == theirs.shape and is_float(ours) == is_float(theirs) and ours.dtype.kind not in "OU":
            if len(where := unexplained(ours, theirs)):
                self.changed[name] = _describe_constant(name, ours, theirs, where)
            else:
                self.honest.add(name)

    def original(self, name: str) -> Any:
        return self.trace.get(self.pairs.get(name, ""), MISSING)

    def _twin(self, node: onnx.NodeProto) -> onnx.NodeProto | None:
        """The original's node for the same tensor; a converter may have put a cast between the node and that name."""
        casts = [
            user.output[0]
            for user in self.candidate.consumers.get(node.output[0], [])
            if is_float_cast(self.candidate, user)
        ]
        name = next((name for name in (*node.output, *casts) if name in self.pairs), "")
        return self.reference.producers.get(self.pairs.get(name, ""))

    def as_in_the_original(self, node: onnx.NodeProto, operands: list[Any]) -> list[Any] | None:
        """The original's outputs, if the node is its twin and gets the very same values."""
        twin, reference = self._twin(node), self.reference
        if twin is None or self.candidate.opsets.get(node.domain) != reference.opsets.get(twin.domain):
            return None
        forms = [(n.op_type, n.domain, len(n.input), len(n.output), list(n.attribute)) for n in (node, twin)]
        if forms[0] != forms[1] or any(subgraphs(node)):
            return None
        for name, other, operand in zip(node.input, twin.input, operands):
            source = before_casts(self.candidate, name)
            if not (self.pairs[source] == other if source in self.honest else operand is self.trace.get(other)):
                return None
        return [self.trace.get(name) for name in twin.output]

    def has_the_same_cast(self, node: onnx.NodeProto) -> bool:
        twin = self.reference.producers.get(self.pairs.get(node.output[0], ""))
        return twin is not None and twin.op_type == "Cast" and attributes(twin) == attributes(node)

    def _changed_constants(self, node: onnx.NodeProto) -> list[str]:
        """Only where the node is otherwise its twin: folding a neighbour into a weight changes it rightly."""
        twin = self._twin(node)
        if twin is None or twin.op_type != node.op_type or is_float_cast(self.candidate, node):
            return []
        sources = [before_casts(self.candidate, name) for name in node.input]
        if [self.pairs.get(name, name) for name in sources if name in self.changed] != [
            before_casts(self.reference, other) for name, other in zip(sources, twin.input) if name in self.changed
        ]:
            return []
        users = [self.candidate.consumers.get(node.output[0], []), self.reference.consumers.get(twin.output[0], [])]
        ours, theirs = ({user.op_type for user in group} for group in users)
        folded = bool((theirs - ours) & {"BatchNormalization", "Mul", "Add", "Div"}) and not ours & {
            "Cast",
            *noise.QUANTIZERS,
        }
        return [] if folded else [self.changed[name] for name in sources if name in self.changed]

    def _region(self, name: str, anchors: Mapping[str, Any]) -> list[onnx.NodeProto]:
        """The nodes between a paired tensor and the paired ones before it."""
        found, pending = {}, [name]
        while pending:
            node = self.candidate.producers[pending.pop()]
            if id(node) not in found:
                found[id(node)] = node
                pending += [n for n in reads(node) if n in self.candidate.producers and n not in anchors]
        return [node for node in self.candidate.nodes if id(node) in found]

    def _what_differs(self, region: list[onnx.NodeProto]) -> tuple[onnx.NodeProto, str]:
        working = [node for node in region if not is_float_cast(self.candidate, node)] or region
        for node in working:
            if constants := self._changed_constants(node):
                return node, "; ".join(constants)
        node, twin = working[-1], self._twin(working[-1])
        if any(one.op_type in noise.QUANTIZERS for one in region):
            named = next((one for one in reversed(working) if "uantizeLinear" not in one.op_type), node)
            return named, "its quantized form is off by more than its steps explain"
        if twin is None or twin.op_type != node.op_type or len(working) > 1:
            ops = ", ".join(one.op_type for one in working[-8:])
            said = f"it is computed by {ops}, and is not what the reference's {twin.op_type if twin else 'graph'} gives"
            weights = [name for one in working for name in one.input if name in self.new_weights]
            return node, said + (f"; check {', '.join(weights[:4])} too" if weights else "")
        said = _changed_attributes(node, twin)
        return node, said or f"it reads {list(node.input)}, and the reference reads {list(twin.input)}"

    def _changed_setting(self, node: onnx.NodeProto) -> str:
        """A number or a mode that differs, and that changes what the original's own node gives.

        Other attributes, and those of a product, change rightly when a neighbour is folded in.
        """
        twin = self._twin(node)
        if twin is None or (twin.op_type, twin.domain) != (node.op_type, node.domain) or node.op_type in PRODUCTS:
            return ""
        ours, theirs = attributes(node), attributes(twin)
        differing = [key for key in {**ours, **theirs} if ours.get(key) != theirs.get(key)]
        if not any(isinstance(side.get(key), float | str) for key in differing for side in (ours, theirs)):
            return ""
        hybrid, before = onnx.NodeProto(), self.trace.get(twin.output[0])
        hybrid.CopyFrom(twin)
        hybrid.ClearField("attribute")
        hybrid.attribute.extend(node.attribute)
        try:
            after = Interpreter(self.reference).exact(hybrid, dict(self.trace))[0].value
        except NoReference:
            return ""
        return _changed_attributes(node, twin) if noise.relative(after, before) > _FLOOR else ""

    def _shares(self, forced: bool) -> tuple[dict[str, Any], dict[str, tuple[float, Array]]]:
        """The candidate's values, and for each that differs its share of its allowance, with that allowance."""

        def run(seed: int | None) -> dict[str, Any]:
            hooks = _Restored(self, forced, seed)
            Interpreter(self.candidate, hooks).run(self.inputs)
            return hooks.seen

        values = run(None)
        differing = {name: value for name, value in values.items() if value is not self.original(name)}
        noisy = self.new_weights or any(node.op_type in noise.QUANTIZERS for node in self.candidate.nodes)
        runs = [run(seed) for seed in range(noise.RUNS)] if differing and noisy else []
        shares = {}
        for name, value in differing.items():
            theirs = self.original(name)
            if value.shape != theirs.shape:
                shares[name] = (1e9, np.zeros(()))
                continue
            spread = noise.spread(value, [other.get(name) for other in runs]) if is_float(value) else 0.0
            allowed = np.asarray(
                noise.SPREADS * spread + _FLOOR * (sizes(theirs) + float(np.median(sizes(theirs)))) + 1e-300
            )
            error = distance(value, theirs, "float64" if is_float(value) else "int64")
            with np.errstate(over="ignore"):
                shares[name] = (float(min((error / allowed).max(), 1e9)), allowed)
        return values, shares

    def changes(self) -> Changes:
        found = Changes()
        values, shares = self._shares(forced=True)
        # Names can agree where meanings do not, as after a folding. Then the differences cancel before the outputs.
        shows = any(share > 1 for share, _ in shares.values()) and any(
            share > 1 for share, _ in self._shares(forced=False)[1].values()
        )
        blamed: dict[str, NodeFinding] = {}
        for name, (share, allowed) in shares.items():
            found.errors[label(self.candidate.producers[name])] = noise.relative(values[name], self.original(name))
            found.local[self.pairs[name]] = values[name]
            if share > 1 and shows:
                region = self._region(name, values)
                node, message = self._what_differs(region)
                inputs = {
                    n: self.inputs.get(n, self.original(n))
                    for one in region
                    for n in reads(one)
                    if n in values or n in self.inputs
                }
                expected = Exact(self.original(name), allowed, dtype=self.candidate.types.get(name))
                blamed.setdefault(
                    label(node),
                    replace(
                        self._finding(node, message, share), nodes=region, inputs=inputs, expected={name: expected}
                    ),
                )
        for node in self.candidate.nodes:
            if self.changed and (constants := self._changed_constants(node)):
                effect = "" if label(node) in found.errors else " (no effect on these inputs)"
                blamed.setdefault(label(node), self._finding(node, "; ".join(constants) + effect, 1.0))
            elif label(node) not in blamed and (setting := self._changed_setting(node)):
                blamed[label(node)] = self._finding(node, setting, 1.0)
        found.findings = list(blamed.values())
        return found

    def _finding(self, node: onnx.NodeProto, message: str, share: float) -> NodeFinding:
        result = replace(
            self.blank,
            id=label(node),
            op=node.op_type,
            verdict=Verdict.MISMATCH,
            symptoms=(Symptom.VALUE,),
            message=message,
            used=share,
        )
        return NodeFinding(Culprit(label(node), node.op_type, "graph", share, message), result)
