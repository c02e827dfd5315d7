"""Expands cases, dtypes, backends and seeds into checks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from ..core.check_id import LIBRARY_SUITES, CheckId, suite_of
from ..inputs import InputClass, normal
from ..worker.backend import QUANTIZED
from ..worker.target import Target
from .borrowed import BorrowedCase
from .case import Case, Variant
from .targets import can_build, needs_an_export

_QUICK_DTYPES = 3


@dataclass(frozen=True)
class Check:
    case: Case
    variant: Variant
    input_class: InputClass
    dtype: str
    target: Target
    seed: int = 0

    @property
    def inputs_name(self) -> str:
        return inputs_name(self.variant, self.input_class)

    @property
    def id(self) -> str:
        return str(CheckId(self.case.name, self.inputs_name, self.dtype, self.target.label))

    @property
    def tries_layouts(self) -> bool:
        """Ordinary values also come in other layouts. A library's own sample may be about its strides."""
        return self.input_class.name == normal.name and suite_of(self.variant.name) not in LIBRARY_SUITES


def inputs_name(variant: Variant, input_class: InputClass) -> str:
    return variant.name if input_class.name == variant.name else f"{variant.name}.{input_class.name}"


def classes_of(variant: Variant, dtype: str) -> list[InputClass]:
    return [input_class for input_class in variant.classes if dtype in input_class.dtypes]


def in_quick_suite(variant: Variant, dtype: str) -> bool:
    dtype_count = 1 if variant.is_a_size else _QUICK_DTYPES
    return variant.quick and dtype in variant.dtypes[:dtype_count]


def graphs_of(case: Case, full: bool, dtypes: Sequence[str] = ()) -> Iterator[tuple[Variant, str]]:
    """Each variant of the suite in each of its dtypes. A dtype that the user names runs in either suite."""
    for variant in case.variants:
        for dtype in variant.dtypes:
            if dtypes:
                wanted = dtype in dtypes and (full or variant.quick or dtype in QUANTIZED)
            else:
                wanted = full or in_quick_suite(variant, dtype)
            if wanted and classes_of(variant, dtype):
                yield variant, dtype


@dataclass(frozen=True)
class Plan:
    targets: Sequence[Target]
    dtypes: Sequence[str] = ()
    full: bool = False
    seeds: Sequence[int] = (0,)
    against: Target | None = None
    thins_samples: bool = True
    """Whether a backend that is slow to build gets only the essential samples of a borrowed op."""

    def checks(self, cases: Iterable[Case]) -> Iterator[Check]:
        """In an order that lets each backend build a graph once for all of its inputs."""
        for case in cases:
            for variant, dtype, takers in self._graphs(case):
                targets = [t for t in takers if t != self.against and self._builds(t, case, variant, dtype)]
                for seed, target, input_class in product(self.seeds, targets, classes_of(variant, dtype)):
                    yield Check(case, variant, input_class, dtype, target, seed)

    def _graphs(self, case: Case) -> Iterator[tuple[Variant, str, Sequence[Target]]]:
        """Each graph of the suite, with the backends that it is meant for."""
        for variant, dtype in graphs_of(case, self.full, self.dtypes):
            yield variant, dtype, self.targets
        if not self.full and not self.dtypes and not isinstance(case, BorrowedCase):
            for variant, dtype in graphs_of(case, False, QUANTIZED):
                yield variant, dtype, [target for target in self.targets if target.backend.is_built_for_integers]

    def _builds(self, target: Target, case: Case, variant: Variant, dtype: str) -> bool:
        if isinstance(case, BorrowedCase):
            is_slow = target.backend.slow or target.backend.converter or needs_an_export(target, case)
            thinned = is_slow and self.thins_samples and not case.is_essential
            return not thinned and can_build(target, case, variant, dtype)
        # Beyond the quick suite's graphs, a slow backend takes each variant in one dtype, unless the user names dtypes.
        extra = not in_quick_suite(variant, dtype) and dtype != variant.dtypes[-1 if variant.quick else 0]
        thinned = target.backend.slow and not self.dtypes and extra
        return not thinned and can_build(target, case, variant, dtype)
