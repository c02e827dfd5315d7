"""A model on a backend, and what the diagnoses find in it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from ..config.tolerances import Tolerances
from ..core import dtypes
from ..core.arithmetic import Arithmetic
from ..core.check_id import CheckId
from ..core.exact import Exact
from ..core.hardware import cpu_features
from ..core.model_details import Culprit
from ..core.outcome import Failure, Outcome
from ..core.result import Result
from ..core.tensor import Array
from ..core.tolerance import ModelLimits, Tolerance
from ..core.verdicts import Symptom
from ..graphs import cutting
from ..graphs.graph import Graph, Node, Value
from ..graphs.integer_kernels import IntegerKernel, inner_tensors, integer_kernels
from ..graphs.model_file import ModelFile, Part
from ..graphs.values import is_array
from ..judge.assessment import Assessment
from ..judge.blocks import compare_in_blocks
from ..judge.judgement import Exacts, Outputs, judged
from ..judge.outputs import Context
from ..oracle.allowances import BUDGET, Budget
from ..oracle.device_nodes import DeviceNoise
from ..oracle.interpreter import Hooks, Interpreter, Progress, Values, no_progress
from ..oracle.noise import Noise
from ..oracle.rounded import Rounded
from .runner import ModelRunner

_LARGEST_SHAPE = 64


@dataclass(frozen=True)
class Demonstration:
    """What it takes to show a finding apart from the model."""

    part: Part
    expected: Sequence[Exact] = ()
    """One for each output of the part, under `BUDGET`."""
    is_as_given: bool = False
    """Whether it takes the user's own model, for which the part only stands."""


@dataclass(frozen=True)
class NodeFinding:
    culprit: Culprit
    result: Result
    demonstration: Demonstration | None = None


@dataclass(frozen=True)
class Subject:
    """A model on a backend, with the numbers by which it is judged."""

    file: ModelFile
    runner: ModelRunner
    tolerances: Tolerances
    versions: Mapping[str, str] = field(default_factory=dict)
    progress: Progress = no_progress

    @property
    def graph(self) -> Graph:
        return self.file.graph

    @property
    def limits(self) -> ModelLimits:
        return self.tolerances.limits.models

    @cached_property
    def budget_context(self) -> Context:
        return Context("float32", lambda _: BUDGET, (self.graph.semantics.format,), compare=compare_in_blocks)

    @cached_property
    def _shape_arithmetic(self) -> set[str]:
        return cutting.sizing_tensors(self.graph, through_floats=False) & self.graph.producers.keys()

    @cached_property
    def integer_kernels(self) -> dict[Node, IntegerKernel]:
        """The groups that the device runs as one kernel, by their quantizers. Most devices run each node."""
        has_kernels = self.runner.target.backend.is_built_for_integers or bool(self.graph.inner)
        kernels = integer_kernels(self.graph) if has_kernels else []
        return {kernel.quantizer: kernel for kernel in kernels}

    @cached_property
    def _inside_kernels(self) -> set[str]:
        return set(self.graph.inner) or inner_tensors(self.graph, list(self.integer_kernels.values()))

    @cached_property
    def _arithmetic_names(self) -> tuple[str, ...]:
        return self.runner.target.arithmetic_names(self.versions, cpu_features())

    def arithmetic_of(self, dtype: str, also: Sequence[str] = ()) -> Arithmetic:
        return self.tolerances.arithmetics.find((*self._arithmetic_names, *also), dtype)

    def held_in(self, dtype: str) -> str:
        """The type in which the device computes tensors of this dtype."""
        return self.arithmetic_of(dtype).working_dtype

    def eps_of(self, dtype: str) -> float:
        return dtypes.limits(self.held_in(dtype)).eps

    def tolerance_of(self, node: Node, dtype: str) -> Tolerance:
        narrowed_from = "float32" if self.arithmetic_of("float32").narrows_to == dtype else None
        return self.tolerances.find(node.case, self.runner.target.labels, dtype, narrowed_from)

    def noise(self) -> Noise:
        return DeviceNoise(self.tolerances.limits, self.tolerance_of, self.arithmetic_of)

    def unjudged(self, part: str, op: str, dtype: str | None = None) -> Result:
        """The result with which the check of a node or an output starts."""
        target, dtype = self.runner.target, dtype or self.graph.working_dtype
        check = CheckId.of_model("model", self.graph.name, part, dtype, target.label)
        return Result(
            str(check),
            op,
            target.label,
            dtype,
            versions=self.versions,
            runs_as=target.runs_as,
            arithmetic=self._arithmetic_names,
        )

    def finding(self, culprit: Culprit, symptom: Symptom) -> NodeFinding:
        """The finding for a fault that the oracle has found by itself."""
        result = self.unjudged(culprit.node, culprit.op).refuted(symptom, culprit.message, culprit.used)
        return NodeFinding(culprit, result)

    def can_send(self, name: str) -> bool:
        """Whether a tensor can pass between opdiff and the backend. One of unknown type is worth a try."""
        return self.graph.dtypes.get(name, "float32") in dtypes.SENDABLE and name not in self._inside_kernels

    def part(self, nodes: Sequence[Node], values: Values, outputs: Sequence[str]) -> Part | None:
        """The nodes as a model that is fed these values; None if one of those is not known or cannot be sent."""
        inputs: dict[str, Array] = {}
        as_constants: dict[str, Array] = {}
        inner = self.graph.inner
        taken = inner.intersection(cutting.inputs_of(self.graph, nodes))
        nodes = [*cutting.ancestors(self.graph, taken, lambda name: name not in inner), *nodes]
        for name in cutting.inputs_of(self.graph, nodes):
            value = values.get(name)
            if not is_array(value) or not self.can_send(name):
                return None
            dtype = self.graph.dtypes.get(name, value.dtype.name)
            stored = value if value.dtype.name == dtype else dtypes.cast(value, dtype)
            if name in self._shape_arithmetic and value.size <= _LARGEST_SHAPE:
                as_constants[name] = stored
            else:
                inputs[name] = stored
        return Part(nodes, inputs, outputs, as_constants)

    def run(self, part: Part) -> Outcome:
        return self.runner.run(self.file.executable(part), part.inputs)

    def budget(
        self, inputs: Values, nodes: Sequence[Node], exact: Values, given: Values, is_rough: bool = False
    ) -> Budget:
        noise = self.noise()

        def run(hooks: Hooks) -> Values:
            return Interpreter(self.graph, hooks, given, self.progress).run(inputs, nodes, exact)

        return Budget(self.graph, exact, noise, partial(run, noise), partial(run, Rounded(self.held_in)), is_rough)

    def judged(
        self, unjudged: Result, outputs: Outputs | Failure, expected: Exacts, budget: Budget | None = None
    ) -> Result:
        """The scales of `expected` are its whole allowances. If they come from `budget`, a near miss gets more runs."""

        def closer(found: Assessment) -> Exacts | None:
            if budget is None or found.symptoms != [Symptom.VALUE]:
                return None
            if not budget.look_closer(budget.is_a_near_miss(found.mismatched, found.elements)):
                return None
            return {name: replace(budget.expected[name], dtype=exact.dtype) for name, exact in expected.items()}

        return judged(unjudged, outputs, expected, self.budget_context, closer).result

    def is_beyond_the_budget(self, value: Value, exact: Exact) -> bool:
        """Whether one of the oracle's values would be wrong as an output."""
        outputs = {"": dtypes.cast(value, str(exact.dtype))} if is_array(value) else {}
        return self.judged(self.unjudged("", ""), outputs, {"": exact}).verdict.wrong
