"""What a kernel's author says about it: what it does not take, what it may change, and how it computes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from ..inputs.for_calls.sample import Arguments, Role, Sample, check_known
from ..worker.layouts import Layout, LayoutKind
from .evaluation import UPSTREAM

TOP_LEFT = "top-left"
CORNERS = (TOP_LEFT, "bottom-right")
SIZES, LAYOUTS, STATE = "sizes", "layouts", "state"
_GROUPS = (SIZES, LAYOUTS, STATE)
GRADIENT = "gradient:"
"""Before an input's name in `without`: the kernel gives no gradient for that input."""


@dataclass(frozen=True)
class Contract:
    """`opdiff.check` explains each field."""

    without: frozenset[str] = frozenset()
    takes: Callable[..., object] | None = None
    overwrites: frozenset[str] = frozenset()
    keeps: frozenset[str] = frozenset()
    causal: str = TOP_LEFT
    arithmetic: tuple[str, ...] = ()
    repeatable: bool = False
    batch_invariant: bool = False

    def check_names(self, tensors: Collection[str], arguments: Collection[str], others: Iterable[str]) -> None:
        """Refuses a misspelt name. `others` holds those of the input classes, variants and optional tensors."""
        check_known("causal corner", [self.causal], CORNERS)
        check_known("tensor", self.overwrites - {UPSTREAM}, tensors)
        check_known("argument", self.keeps, arguments)
        valid = [*_GROUPS, *map(str, LayoutKind), *others, *(GRADIENT + name for name in tensors)]
        check_known("name in without", self.without, dict.fromkeys(valid))

    def accepts(self, arguments: Arguments, layout: Layout | None = None) -> bool:
        if self.takes is None:
            return True
        positional, keywords = arguments.in_layout(layout).unpacked()
        return bool(self.takes(*positional, **keywords))

    def excludes(self, sample: Sample) -> str | None:
        """The words by which the contract leaves this sample out, if it does."""
        names = [sample.variant.partition(".")[0], sample.input_class, *sample.optional]
        if sample.role is Role.SIZE:
            names.append(SIZES)
        if sample.layout:
            names += [LAYOUTS, sample.layout.kind]
        for name in names:
            if name in self.without:
                return f"without {name}"
        return None if self.accepts(sample.arguments, sample.layout) else "refused by takes"
