"""One graph on one backend, with its inputs: all that an examiner needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ...graphs.graph import Graph
from ...graphs.model_file import ModelFile
from ...inputs.for_graphs.given_inputs import InputSet
from ..examiner import WholeProgram
from ..subject import NodeFinding, Subject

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
    lengths: Mapping[str, int] = field(default_factory=dict)
    seed: int = 0
    is_a_later_call: bool = False
    whole: WholeProgram | None = None
    own_checks: Callable[[Subject], Observations] | None = None
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Signature:
    """One function of a model, with the jobs that examine it."""

    name: str
    jobs: Iterable[Job]
    lacks_its_reference: bool = False
