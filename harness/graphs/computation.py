"""What a node without a written scale computes. The noise takes its rounding error from that."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..core.arithmetic import Sums

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class HiddenTerms:
    """Terms that cancel inside a node, so that a value is rounded at their size and not at its own."""

    size: Tensor | float
    count: int = 1


@dataclass(frozen=True)
class Computation:
    terms: int
    """How many terms its longest sum has. It is 0 if the node only stores values in a dtype."""
    sums: Sums = Sums.REDUCTIONS
    factors: Collection[int] = ()
    """The places of the operands that a tensor core would multiply."""
    function: str = ""
    """The name under which an arithmetic would state its accuracy."""
    is_approximated: bool = False
    """Whether libraries compute it by a polynomial, which is less precise than one rounding."""
    adds_its_operands: bool = False
    """False for a single term, and for a softmax, which adds up their exponentials."""
    stores_its_steps: bool = False
    """Whether a kernel may round to the tensors' dtype on the way, and not only at the end."""
    gives_whole_numbers: bool = False

    def hidden_in_operand(self, place: int, operand: Tensor) -> HiddenTerms | None:
        return None

    def hidden_in_result(self, place: int, result: Tensor, operands: Sequence[Tensor]) -> HiddenTerms | None:
        return None
