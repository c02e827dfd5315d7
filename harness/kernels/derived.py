"""A torch function as a kernel's standard: its float64 run is exact, and the allowances are derived from it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from ..core.arithmetic import Arithmetic
from ..core.errors import ANY_ERROR, OutsideDomain
from ..core.exact import Exact
from ..core.outcome import Failure
from ..core.placement import PlacedNode
from ..core.tensor import Array
from ..core.verdicts import Symptom, Verdict
from ..diagnosis import reading
from ..graphs.aten.arrays import as_array
from ..graphs.aten.program import Program, RecordingFault, Untraceable
from ..graphs.aten.recording import Tensors, record
from ..inputs.for_calls.refilling import EXAMPLES, SPECIAL_CLASSES
from ..inputs.for_calls.sample import NORMAL, Arguments, Role, Sample
from ..judge.assessment import Assessment
from ..judge.judgement import Exacts, Judgement, fallback_lines, judged
from ..judge.outputs import Context
from ..ops.verdict import Judge
from ..oracle.aten.derivation import Derivation
from ..worker.layouts import Layout, values_under
from ..worker.torch_calls import Function, changed_label, gradient_label
from .calling import Answer
from .contract import GRADIENT, Contract
from .evaluation import Gradients, differentiable_inputs, output_names_of, outputs_of, with_gradients
from .standard import Names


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

    def _unlike_the_references(self, outputs: Sequence[PlacedNode]) -> list[PlacedNode]:
        """An output that the reference leaves on the host may be there."""
        on_the_host = {label for label, one in self.derivation.program.as_written.items() if one.is_cpu}
        return [replace(one, fallback=False) if one.name in on_the_host else one for one in outputs]

    def _closer(self, answer: Answer, found: Assessment) -> Exacts | None:
        """Adds noisy runs for as long as those might excuse what was found."""
        derivation, limits = self.derivation, self.derivation.limits
        is_near_miss = found.mismatched <= max(limits.near_miss * found.elements, 1)
        decides = any(call.decides for call in derivation.program.calls)
        is_in_doubt = is_near_miss or decides or derivation.runs < 2 * limits.runs
        if set(found.symptoms) <= {Symptom.VALUE, Symptom.BIAS} and is_in_doubt and derivation.look_closer():
            return self._expected(answer)
        has_wrong_values = found.symptoms == [Symptom.VALUE] and found.mismatched
        if has_wrong_values and derivation.has_other_paths and (is_near_miss or not derivation.runs):
            raise Failure(Verdict.NOT_JUDGED, "rounding decides which path the reference takes on these values")
        if has_wrong_values and not derivation.runs:
            raise Failure(Verdict.NOT_JUDGED, "the reference raises on rounded values, so it gives no allowance")
        return None

    def judged(self, sample: Sample, answer: Answer, diagnose: bool = True) -> Judgement:
        names, judge = self.standard.names, self.standard.judge
        unjudged = replace(names.unjudged(sample.part, sample.dtype), arithmetic=self.arithmetic_names)
        context = Context(
            sample.dtype,
            judge.tolerance_for(names.subject, sample.dtype, names.kernel),
            unbiased=judge.tolerances.bias_limits(self.arithmetic) if sample.input_class == NORMAL else None,
            # A step that tips is no multiple of a spread.
            spreads=None if self.derivation.program.has_steps else self.derivation.limits,
        )
        if answer.failure:
            return Judgement(unjudged.failed(answer.failure), context)
        judgement = judged(unjudged, answer.outputs, self._expected(answer), context, partial(self._closer, answer))
        if judgement.result.symptoms:
            judgement = judgement.with_evidence()
        if diagnose:
            judgement = reading.diagnosed(judgement, _first_input(sample))
        return judgement.with_fallbacks(fallback_lines(self._unlike_the_references(answer.nodes)))


def _first_input(sample: Sample) -> Array | None:
    for name, values in sample.arguments.tensors.items():
        if values.is_floating_point():
            return as_array(values_under(sample.layout, name, values))
    return None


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
