"""A torch function as a kernel's standard: its float64 run is exact, and the allowances are derived from it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from ..core import dtypes
from ..core.arithmetic import Arithmetic
from ..core.errors import ANY_ERROR, OutsideDomain
from ..core.evidence import Evidence
from ..core.exact import Exact
from ..core.placement import PlacedNode
from ..core.result import Result
from ..core.tensor import Array
from ..core.verdicts import Symptom, Verdict
from ..diagnosis import reading
from ..graphs.aten.arrays import as_array
from ..graphs.aten.program import Program, RecordingFault, Untraceable
from ..graphs.aten.recording import Tensors, record
from ..inputs.for_calls.refilling import EXAMPLES, SPECIAL_CLASSES
from ..inputs.for_calls.sample import NORMAL, Arguments, Role, Sample
from ..judge import statistics
from ..judge.assessment import Assessment, assess
from ..judge.evidence import witnesses_in
from ..judge.fallbacks import fallback_lines
from ..judge.outputs import Comparison, Context, Defect, compare_one
from ..ops.verdict import Judge
from ..oracle.aten.derivation import Derivation
from ..worker.layouts import Layout, values_under
from ..worker.torch_calls import Function, changed_label, gradient_label
from .calling import Answer
from .contract import GRADIENT, Contract
from .evaluation import Gradients, differentiable_inputs, output_names_of, outputs_of, with_gradients
from .standard import Judged, Names


@dataclass(frozen=True)
class ReferenceFunction:
    function: Function
    device: torch.device

    def recorded(
        self, arguments: Arguments, gradients: Gradients | None = None, layout: Layout | None = None
    ) -> Program:
        """The function's own exceptions pass through."""

        def run(tensors: Tensors) -> Tensors:
            if gradients is None:
                return outputs_of(self.function, arguments.changed(tensors))
            return with_gradients(
                self.function, arguments.changed(tensors), gradients, lambda name, x: values_under(layout, name, x)
            )

        given = {name: values_under(layout, name, values) for name, values in arguments.tensors.items()}
        for name in arguments.orders:
            given[name], _ = arguments.placed(name, given[name])
        return record(run, arguments.changed(given).to(self.device).tensors)

    def on_device(self, arguments: Arguments) -> dict[str, torch.Tensor]:
        return arguments.in_layout().to(self.device).tensors

    def output_names(self, arguments: Arguments) -> list[str]:
        """Empty if the function raises, which its first recording reports."""
        on_device = self.on_device(arguments)
        try:
            with torch.no_grad():
                return output_names_of(self.function, arguments.changed(on_device))
        except ANY_ERROR:  # the user's reference can raise anything
            return []

    def tried(self, arguments: Arguments) -> Program | None:
        """The program, or None if the function does not take these arguments."""
        try:
            return self.recorded(arguments)
        except RecordingFault:
            raise
        except ANY_ERROR:  # the user's reference can raise anything
            return None


def _special_values_in(outputs: Collection[Array]) -> set[str]:
    floats = [output for output in outputs if output.dtype.kind == "f"]
    kinds = {"NaN": np.isnan, "infinity": np.isinf}
    return {kind for kind, finds in kinds.items() if any(finds(output).any() for output in floats)}


@dataclass(frozen=True)
class _Compared:
    expected: Mapping[str, Exact]
    comparisons: Mapping[str, Comparison]
    found: Assessment
    defect: Defect | None
    """What the errors show together, where no single one is too large."""


@dataclass(frozen=True)
class _Derived:
    standard: DerivedStandard
    derivation: Derivation
    arithmetic_names: tuple[str, ...]
    arithmetic: Arithmetic
    changes: Collection[str]
    gradients: Gradients | None

    @property
    def values(self) -> Mapping[str, Array]:
        return self.derivation.values

    def _expected(self, answer: Answer) -> dict[str, Exact]:
        """The exact outputs, without those that a kernel need not give."""
        optional = {gradient_label(name) for name in self.gradients.optional} if self.gradients else set()
        not_asked = {changed_label(name) for name in self.derivation.program.changed_inputs.difference(self.changes)}
        left_out = not_asked | (optional - answer.outputs.keys())
        expected = self.derivation.expected_of(answer.outputs)
        return {label: exact for label, exact in expected.items() if label not in left_out}

    def _excess_noise(self, comparisons: Mapping[str, Comparison], context: Context) -> Defect | None:
        if self.derivation.program.has_steps:  # a step that tips is no multiple of a spread
            return None
        for comparison in comparisons.values():
            errors = comparison.errors
            if errors is None or not dtypes.is_float(errors.dtype):
                continue
            if defect := statistics.excess_noise(errors, context.tolerance_for(errors.dtype), self.derivation.limits):
                return replace(defect, message=comparison.label + defect.message)
        return None

    def _is_a_near_miss(self, found: Assessment) -> bool:
        return found.mismatched <= max(self.derivation.limits.near_miss * found.elements, 1)

    def _may_be_rounding(self, found: Assessment) -> bool:
        """Whether more noisy runs could excuse what was found."""
        if not set(found.symptoms) <= {Symptom.VALUE, Symptom.BIAS}:
            return False
        decides = any(call.decides for call in self.derivation.program.calls)
        is_rough = self.derivation.runs < 2 * self.derivation.limits.runs
        return decides or is_rough or self._is_a_near_miss(found)

    def _settled(self, answer: Answer, context: Context) -> _Compared:
        """Compares, and adds noisy runs for as long as those might excuse what it finds."""
        while True:
            expected = self._expected(answer)
            comparisons = _compared(answer.outputs, expected, context)
            found = assess(list(comparisons.values()), context.tolerance_for, counts_nan=False)
            defect = None if found.symptoms else self._excess_noise(comparisons, context)
            is_in_doubt = bool(found.symptoms or defect) and self._may_be_rounding(found)
            if not is_in_doubt or not self.derivation.look_closer():
                return _Compared(expected, comparisons, found, defect)

    def _may_be_another_path(self, found: Assessment) -> bool:
        """Whether the kernel may have rightly taken a path of the reference that no noisy run could follow."""
        if found.symptoms != [Symptom.VALUE]:
            return False
        return self.derivation.has_other_paths and (not self.derivation.runs or self._is_a_near_miss(found))

    def _unlike_the_references(self, outputs: Sequence[PlacedNode]) -> list[PlacedNode]:
        """An output that the reference leaves on the host may be there."""
        on_the_host = {label for label, one in self.derivation.program.as_written.items() if one.is_cpu}
        return [replace(one, fallback=False) if one.name in on_the_host else one for one in outputs]

    def judged(self, sample: Sample, answer: Answer, diagnose: bool = True) -> Judged:
        names, judge = self.standard.names, self.standard.judge
        unjudged = replace(names.unjudged(sample.part, sample.dtype), arithmetic=self.arithmetic_names)
        if answer.failure:
            return Judged(replace(unjudged, verdict=answer.failure.verdict, message=answer.failure.message))
        unbiased = judge.tolerances.bias_limits(self.arithmetic) if sample.input_class == NORMAL else None
        context = Context(
            sample.dtype, judge.tolerance_for(names.subject, sample.dtype, names.kernel), unbiased=unbiased
        )
        compared = self._settled(answer, context)
        if self._may_be_another_path(compared.found):
            return Judged(replace(unjudged, message="rounding decides which path the reference takes on these values"))
        result = compared.found.applied_to(unjudged)
        if result.symptoms:
            result = _with_evidence(result, compared, context)
        if result.symptoms and diagnose and answer.outputs.keys() == compared.expected.keys():
            result = _with_causes(result, compared, context, sample, answer)
        if fallbacks := fallback_lines(self._unlike_the_references(answer.nodes)):
            result = replace(result, verdict=Verdict.FALLBACK, message="\n".join([*fallbacks, *compared.found.lines]))
        judged = Judged(result, compared.comparisons, context.tolerance_for)
        return judged.with_defect(compared.defect) if compared.defect else judged


def _with_evidence(result: Result, compared: _Compared, context: Context) -> Result:
    witnesses = witnesses_in(list(compared.comparisons.values()), context.tolerance_for)
    return replace(result, evidence=Evidence(tuple(compared.found.firm), witnesses))


def _with_causes(result: Result, compared: _Compared, context: Context, sample: Sample, answer: Answer) -> Result:
    outputs = [answer.outputs[label] for label in compared.expected]
    expected, comparisons = list(compared.expected.values()), list(compared.comparisons.values())
    clues = reading.read(outputs, expected, comparisons, context.tolerance_for, _first_input(sample))
    return reading.annotated(result, clues)


def _first_input(sample: Sample) -> Array | None:
    for name, values in sample.arguments.tensors.items():
        if values.is_floating_point():
            return as_array(values_under(sample.layout, name, values))
    return None


def _compared(outputs: Mapping[str, Array], expected: Mapping[str, Exact], context: Context) -> dict[str, Comparison]:
    if outputs.keys() != expected.keys():
        return {"": Comparison("", Defect(Symptom.OUTPUTS, f"{len(outputs)} outputs, expected {len(expected)}"))}
    return {
        label: compare_one(outputs[label], exact, context, f"{label}: " if len(expected) > 1 else "")
        for label, exact in expected.items()
    }


class DerivedStandard:
    def __init__(
        self,
        reference: ReferenceFunction,
        names: Names,
        judge: Judge,
        grad: bool = False,
        trained: Collection[str] = (),
    ) -> None:
        """`trained` names the inputs for which a kernel must give a gradient. If it is empty, that is all of them."""
        self.reference = reference
        self.names = names
        self.judge = judge
        self.grad = grad
        self.trained = trained
        self.notes: list[str] = []
        self._usual_specials: set[str] = set()
        """The special values that the reference gives on the user's own examples."""
        self._begun: set[str] = set()
        """The dtypes whose first sample has been tried."""
        self._gradients: dict[tuple[str, ...], Gradients] = {}

    def is_defined(self, sample: Sample) -> bool:
        return self.reference.tried(sample.arguments) is not None

    def other_contracts(self, contract: Contract) -> dict[str, Contract]:
        return {}

    def gradients_for(self, arguments: Arguments, contract: Contract) -> Gradients | None:
        if not self.grad:
            return None
        tensors = tuple(arguments.tensors)
        if tensors not in self._gradients:
            self._gradients[tensors] = self._found_gradients(arguments, contract)
        return self._gradients[tensors]

    def _found_gradients(self, arguments: Arguments, contract: Contract) -> Gradients:
        changed = self.reference.recorded(arguments).changed_inputs
        on_device = self.reference.on_device(arguments)
        found = list(differentiable_inputs(self.reference.function, arguments.changed(on_device), on_device))
        inputs = tuple(name for name in found if GRADIENT + name not in contract.without)
        if not inputs:
            raise Untraceable("grad=True needs an output that has a gradient, and it has none")
        for name, values in arguments.tensors.items():
            note = f"the gradient of {name} is not checked: the reference has none"
            if values.is_floating_point() and name not in found and note not in self.notes:
                self.notes.append(note)
        optional = {name for name in inputs if not arguments.values[name].isfinite().all()}  # additive masks
        if self.trained:
            optional |= set(inputs).difference(self.trained)
        return Gradients(
            inputs,
            optional=frozenset(optional),
            changed=changed | contract.overwrites,
            updated=changed - contract.overwrites,
            seed=self.names.seed,
        )

    def expectation(self, sample: Sample, contract: Contract) -> _Derived:
        """A reference that fails on a dtype's first sample is a mistake in the call, and raises `Untraceable`."""
        is_the_first = sample.dtype not in self._begun
        self._begun.add(sample.dtype)
        try:
            return self._derived(sample, contract)
        except Untraceable as error:
            if is_the_first:
                raise
            raise OutsideDomain("the reference raises, or cannot be traced") from error

    def _derived(self, sample: Sample, contract: Contract) -> _Derived:
        tolerances = self.judge.tolerances
        try:
            gradients = self.gradients_for(sample.arguments, contract)
            program = self.reference.recorded(sample.arguments, gradients, sample.layout)
        except (Untraceable, RecordingFault):
            raise
        except ANY_ERROR as error:  # the user's reference can raise anything
            raise Untraceable(f"it raises {type(error).__name__}: {error}") from error
        arithmetic = tolerances.arithmetics.find(contract.arithmetic, sample.dtype)
        derivation = Derivation(program, tolerances.limits, arithmetic)
        specials = _special_values_in(derivation.values.values())
        if sample.input_class == EXAMPLES and sample.role is not Role.VARIED:
            self._usual_specials = specials
        if specials - self._usual_specials and sample.input_class not in SPECIAL_CLASSES:
            raise OutsideDomain("the reference gives NaN or infinity")
        changes = program.changed_inputs - contract.overwrites
        return _Derived(self, derivation, contract.arithmetic, arithmetic, changes, gradients)
