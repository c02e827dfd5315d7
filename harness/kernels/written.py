"""An op of the catalogue as a kernel's subject: its variants are the samples, and its written scales the standard."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from ..core import dtypes
from ..core.errors import OutsideDomain, UsageError, unknown
from ..core.outcome import Outcome
from ..core.tensor import Array
from ..diagnosis import reading
from ..graphs.aten.arrays import as_array, as_torch
from ..inputs import ABSENT
from ..inputs.for_calls.sample import Arguments, Role, Sample, Shapes, check_known
from ..judge.judgement import Judgement
from ..ops import runner
from ..ops.case import Case, Variant, attributes_in, has_parameter
from ..ops.causes import checks, experiments
from ..ops.expected import problem_of
from ..ops.plan import Check, classes_of, graphs_of
from ..ops.problem import Problem
from ..ops.verdict import Judge
from ..worker.backend import Backend
from ..worker.target import Target
from .calling import Answer
from .contract import CORNERS, Contract
from .standard import Names


def _reshaped(case: Case, shapes: Shapes) -> Iterator[Variant]:
    """The case's variants that have just these tensors, in these shapes, and once for each set of attributes."""
    check_known(f"tensor of {case.name}", shapes, case.variants[0].operands)
    seen: list[Mapping[str, Any]] = []
    for variant in case.variants:
        present = {name: operand for name, operand in variant.operands.items() if operand is not ABSENT}
        if present.keys() != shapes.keys() or variant.attributes in seen or variant.dtypes[0] in dtypes.QUANTIZED:
            continue
        operands = {name: replace(operand, shape=tuple(shapes[name])) for name, operand in present.items()}
        first = "x".join(map(str, next(iter(operands.values())).shape))
        reshaped = variant.changed(
            name=f"{variant.name}-{first}", operands={**variant.operands, **operands}, quick=True
        )
        check = Check(case, reshaped, variant.classes[0], variant.dtypes[0], _target("", ()))
        if case.builder("torch", variant) and experiments.reference_of(check) is not None:
            seen.append(variant.attributes)
            yield reshaped.changed(is_a_size=False, dtypes=tuple(case.dtypes))
    if not seen:
        raise UsageError(f"no variant of {case.name} takes the shapes {dict(shapes)}; see opdiff list {case.name}")


def _with_shapes(case: Case, shapes: Sequence[Shapes]) -> Case:
    """A copy of the case that also has variants in the user's shapes."""
    extended = copy.copy(case)
    extended.variants = list(case.variants)
    for number, one in enumerate(shapes, 1):
        extended.variants += [variant.changed(name=f"{variant.name}-{number}") for variant in _reshaped(case, one)]
    return extended


def _is_asked_of_torch(case: Case, variant: Variant) -> bool:
    """What torch cannot express is not asked of a torch function, unless torch has no such op at all."""
    return bool(case.builder("torch", variant)) or not case.torch.builders


def _role(variant: Variant, dtype: str, is_first_class: bool) -> Role:
    if variant.is_a_size:
        return Role.SIZE
    return Role.BASE if is_first_class and dtype not in dtypes.QUANTIZED else Role.USUAL


class CaseSamples:
    notes = ()
    arguments = ()

    def __init__(
        self,
        case: Case,
        shapes: Sequence[Shapes],
        full: bool,
        where: Mapping[str, Any],
        seed: int,
        only: Collection[str] = (),
    ) -> None:
        """`only` names the input classes to keep, if not all."""
        self._own_variants = len(case.variants)
        case = _with_shapes(case, shapes)
        for key, value in where.items():
            values = [variant.attributes[key] for variant in case.variants if key in variant.attributes]
            if not values:
                raise unknown(f"attribute of {case.name}", key, case.variants[0].attributes)
            if value not in values:
                raise unknown(f"value of {key}", value, dict.fromkeys(map(str, values)))
        self.case = case
        self.full = full
        self.where = where
        self.seed = seed
        self.only = only

    @property
    def names(self) -> list[str]:
        classes = [input_class.name for variant in self.case.variants for input_class in variant.classes]
        return [*classes, *(variant.name for variant in self.case.variants), *self._optional]

    @property
    def _optional(self) -> list[str]:
        operands = (pair for variant in self.case.variants for pair in variant.operands.items())
        return list(dict.fromkeys(name for name, operand in operands if operand is ABSENT))

    @property
    def tensors(self) -> list[str]:
        return list(dict.fromkeys(name for variant in self.case.variants for name in variant.operands))

    @property
    def data(self) -> list[str]:
        """The operands that are no masks, tables or indices."""
        operands = (pair for variant in self.case.variants for pair in variant.operands.items())
        is_plain = {name: one.fill is None or name in ("weight", "bias") for name, one in operands if one is not ABSENT}
        return [name for name in is_plain if is_plain[name]]

    def may_change(self, name: str, arguments: Arguments) -> bool:
        """The variants have the integers that are valid. A switch changes only if some variant has the other value."""
        value = arguments.values[name]
        if isinstance(value, bool):
            is_free = len({variant.attributes.get(name) for variant in self.case.variants}) > 1
        else:
            is_free = isinstance(value, float) or (isinstance(value, torch.Tensor) and value.is_floating_point())
        return is_free and name not in self.where

    def _has_another_kind_of_tensor(self, variant: Variant, others: Sequence[Variant]) -> bool:
        """Whether it has an optional tensor in a dtype that none of the others has, as an additive mask."""

        def kinds(one: Variant) -> set[tuple[str, str | None]]:
            return {(name, one.operands[name].dtype) for name in self._optional if one.operands[name] is not ABSENT}

        return not kinds(variant) <= {kind for other in others for kind in kinds(other)}

    def _matches_where(self, variant: Variant) -> bool:
        return all(key in variant.attributes and variant.attributes[key] == value for key, value in self.where.items())

    def variants(self, dtype: str) -> list[Variant]:
        in_suite = [variant for variant, _ in graphs_of(self.case, self.full, [dtype])]
        everything = [variant for variant, _ in graphs_of(self.case, True, [dtype])]
        extras = [
            variant
            for variant in everything
            if variant.is_a_size or self._has_another_kind_of_tensor(variant, in_suite)
        ]
        return [
            variant
            for variant in dict.fromkeys([*in_suite, *extras])
            if self._matches_where(variant) and _is_asked_of_torch(self.case, variant)
        ]

    def asked(self, dtype: str) -> dict[str, str]:
        in_the_users_shapes = set(self.case.variants[self._own_variants :])
        return {one.name: f"the variant {one.name}" for one in self.variants(dtype) if one in in_the_users_shapes}

    def in_dtype(self, dtype: str) -> Iterator[Sample]:
        for variant in self.variants(dtype):
            problem = problem_of(self.case, variant, dtype)
            for index, input_class in enumerate(classes_of(variant, dtype)):
                if self.only and input_class.name not in self.only:
                    continue
                arrays = problem.operands(problem.inputs(input_class, self.seed))
                tensors = [None if array is None else as_torch(array) for array in arrays]
                arguments = Arguments.of(dict(zip(variant.operands, tensors)), attributes_in(variant, dtype))
                role = _role(variant, dtype, is_first_class=index == 0)
                optional = tuple(name for name in self._optional if name in arguments.tensors)
                yield Sample(variant.name, input_class.name, dtype, arguments, role, optional=optional)


def _target(label: str, arithmetic: tuple[str, ...]) -> Target:
    """Stands for the user's function."""
    return Target(label, type("UserKernel", (Backend,), {"name": label, "format": "torch", "arithmetic": arithmetic}))


@dataclass(frozen=True)
class _Written:
    names: Names
    judge: Judge
    trial: runner.Trial
    changes = ()
    gradients = None

    @property
    def values(self) -> dict[str, Array]:
        return {f"output {index}": exact.value for index, exact in enumerate(self.trial.sample.expected)}

    def judged(self, sample: Sample, answer: Answer, diagnose: bool = True) -> Judgement:
        judge, trial = self.judge, replace(self.trial, outcome=answer.outcome)
        judgement = judge.judgement(trial)
        result = judgement.result
        if diagnose and result.symptoms:
            # Experiments would take long on a large sample, and add nothing on a varied one.
            experiments_help = sample.role in (Role.USUAL, Role.BASE)
            own = replace(trial, sample=judge.sample(trial))
            read = checks.with_experiments(own, judgement) if experiments_help else checks.read(own, judgement)
            result = reading.annotated(result, read)
        return replace(judgement, result=replace(result, id=self.names.unjudged(sample.part, sample.dtype).id))


class WrittenStandard:
    notes = ()

    def __init__(self, case: Case, names: Names, judge: Judge) -> None:
        self.case = case
        self.names = names
        self.judge = judge
        self.has_corners = has_parameter(case.reference, "corner")

    def other_contracts(self, contract: Contract) -> dict[str, Contract]:
        corners = [corner for corner in CORNERS if corner != contract.causal and self.has_corners]
        return {f"causal={corner!r}": replace(contract, causal=corner) for corner in corners}

    def _case_under(self, contract: Contract) -> Case:
        case = copy.copy(self.case)
        case.reference = partial(case.reference, corner=contract.causal) if self.has_corners else case.reference
        return case

    def _trial(self, sample: Sample, contract: Contract) -> runner.Trial:
        case, original = self._case_under(contract), self.case.variant(sample.variant)
        variant = original.changed(attributes={key: sample.arguments.values[key] for key in original.attributes})
        arrays = {name: as_array(values) for name, values in sample.seen_tensors.items()}
        target = _target(self.names.kernel, contract.arithmetic)
        input_class = replace(original.classes[0], name=sample.input_class)
        check = Check(case, variant, input_class, sample.dtype, target, self.names.seed)
        check = experiments.with_tensors(check, arrays)
        calibration = problem_of(case, original, sample.dtype).calibration
        problem = Problem(case, check.variant, sample.dtype, calibration)
        inputs = {spec.name: arrays[spec.name] for spec in problem.specs}
        return runner.Trial(check, runner.SharedInputs(problem, inputs), Outcome())

    def is_defined(self, sample: Sample) -> bool:
        return self._is_defined(self._trial(sample, Contract()))

    def _is_defined(self, trial: runner.Trial) -> bool:
        return _is_asked_of_torch(self.case, trial.check.variant) and trial.sample.reference_failure is None

    def expectation(self, sample: Sample, contract: Contract) -> _Written:
        trial = self._trial(sample, contract)
        if sample.role is Role.VARIED and not self._is_defined(trial):
            raise OutsideDomain("the op is not defined for these arguments")
        return _Written(self.names, self.judge, trial)
