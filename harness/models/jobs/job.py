"""One graph on one backend, with its inputs: all that an examiner needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...graphs.graph import Graph
from ...graphs.model_file import ModelFile
from ...inputs.for_graphs.given_inputs import InputSet
from ..subject import NodeFinding, Subject

if TYPE_CHECKING:
    from .whole_program import CompiledProgram

EXAMPLES = "its examples"
"""The name of the set of inputs that comes with a model."""


@dataclass(frozen=True)
class Observations:
    """What a check that needs no backend has found."""

    findings: Sequence[NodeFinding] = ()
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Job:
    file: ModelFile
    reference: Graph | None = None
    given_sets: Sequence[InputSet] = ()
    """Without any, inputs are generated."""
    is_a_later_call: bool = False
    """In a later call the nodes, and the original's regions, are looked at only if an output is wrong."""
    whole: CompiledProgram | None = None
    own_checks: Callable[[Subject], Observations] | None = None
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Signature:
    """One function of a model, with the jobs that examine it."""

    name: str
    jobs: Iterable[Job]
    lacks_its_reference: bool = False
