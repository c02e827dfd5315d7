"""The judged outcome of one check, as reports show and store it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from .. import dtypes
from ..config.tolerances import Tolerance
from ..verdicts import Cause, Symptom, Verdict
from ..worker.backend import Node
from .evidence import Evidence
from .extent import Extent


@dataclass(frozen=True, slots=True)
class Picture:
    """Enough of a wrong output to draw it."""

    across: str
    points: tuple[tuple[float | None, float | None, float, bool], ...]
    """A sample of (input or exact value, error, allowance, is wrong). None stands for what is not finite."""
    shape: tuple[int, ...]
    rows: tuple[str, ...]
    """A coarse map: each digit is a block's share of wrong elements, from 0 to 9."""


@dataclass(frozen=True, slots=True)
class Result:
    id: str
    op: str
    backend: str
    dtype: str
    verdict: Verdict
    seed: int = 0
    known_issue: str | None = None
    message: str = ""
    symptoms: tuple[Symptom, ...] = ()
    tolerance: Tolerance | None = None
    used: float = 0.0
    """The largest error as a share of its allowance."""
    max_error: float = 0.0
    max_ulps: float = 0.0
    mismatched: int | None = 0
    """None after a saved result is judged again under another tolerance."""
    elements: int = 0
    precision: str = ""
    """The float types that the kernels were given, joined by '+'; empty where that is not known."""
    device: str = ""
    nodes: tuple[Node, ...] = ()
    """One node for each combination of op, device, precision and note."""
    saturated: int = 0
    versions: Mapping[str, str] = field(default_factory=dict)
    runs_as: str | None = None
    """For a named backend, the one that it stands for."""
    against: str | None = None
    against_runs_as: str | None = None
    blame: str | None = None
    """With `against`: which side the float64 reference finds wrong: backend, against, both or neither."""
    bit_exact: bool = False
    required: bool = False
    seconds: float = 0.0
    evidence: Evidence | None = None
    causes: tuple[str, ...] = ()
    picture: Picture | None = None
    extent: Extent | None = None
    """None if no element is wrong, and in a run that was saved by opdiff 0.1."""
    patterns: tuple[str, ...] | None = None
    """The patterns among `causes`. None if they were not looked for."""
    exceeds: str | None = None
    """A known issue that lists this check, and the bound of it that this failure breaks."""
    sides: Sides | None = None
    own_fault: bool = False
    """The error is in opdiff's own code, so it is no finding about the backend."""

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.backend, self.runs_as) if self.runs_as else (self.backend,)

    @property
    def by_backend(self) -> tuple[Result, ...]:
        """What the reference says of each backend that took part."""
        return (self.sides.backend, self.sides.other) if self.sides else (self,)

    @property
    def fails(self) -> bool:
        """Whether it fails the run."""
        if self.verdict is Verdict.UNAVAILABLE:
            return self.required
        return self.verdict.wrong and self.known_issue is None

    @property
    def other_precision(self) -> str:
        """The precision that ran, if the dtype under test was not part of it."""
        wanted = self.dtype.removeprefix("q")
        differs = dtypes.has_tolerance(self.dtype) and wanted not in self.precision.split("+")
        return self.precision if differs else ""


@dataclass(frozen=True, slots=True)
class Sides:
    """The three comparisons behind a check against another backend."""

    pair: Result
    """The backend against the other one."""
    backend: Result
    """The backend against the reference."""
    other: Result
    """The other one against the reference."""


@dataclass(frozen=True, slots=True)
class Culprit:
    """A node of a model at which something goes wrong."""

    node: str
    op: str
    kind: str
    """graph, kernel, fusion or overflow."""
    used: float
    """Its error as a share of its own allowance."""
    message: str
    nodes: tuple[str, ...] = ()
    """The smallest subgraph that fails, where it was reduced to one; `ops` are their types."""
    ops: tuple[str, ...] = ()
    placement: str = ""


@dataclass(frozen=True, slots=True)
class NodeError:
    """A node's error, split three ways. Each is a root mean square, relative to that of the node's output."""

    node: str
    op: str
    inherited: float
    kernel: float
    graph: float
    used: float
    judged: bool


@dataclass(frozen=True, slots=True)
class Damage:
    node: str
    output_error: float
    local_error: float


@dataclass(frozen=True, slots=True)
class ModelDetails:
    nodes: list[NodeError]
    not_judged: dict[str, str]
    damage: list[Damage]
    saturation: dict[str, float]
    keep_float32: list[str]


@dataclass(frozen=True, slots=True)
class Token:
    id: int
    text: str
    score: float
    """A raw logit, or a recorded log-probability."""


@dataclass(frozen=True, slots=True)
class Split:
    """A step at which the two sides choose different tokens."""

    step: int
    reference_token: int
    candidate_token: int
    margin: float | None
    """Between the two in the reference's scores; None if its settings rule out the candidate's."""
    noise: float
    reference_top: list[Token]
    candidate_top: list[Token]


@dataclass(frozen=True, slots=True)
class PromptDetails:
    where: str
    cause: Cause
    shared_text: str
    reference_text: str
    candidate_text: str
    steps: int
    differing: int
    used: float
    """The logits' error as a share of its budget: at the first step that exceeds it, or else at the worst."""
    split: Split | None


@dataclass(slots=True)
class Generation:
    cause: Cause
    candidate: str
    dtype: str
    prompts: list[PromptDetails]
    shown: int = 0
    """The prompt that shows the cause."""
    reason: str = ""
    setting: str = ""
    part: str = ""
    """inputs, encoder or decoder"""
    path: str = ""
    """cached or both"""
    module: str = ""
    detail: str = ""
    remedy: str = ""
    error: float | None = None
    """The root mean square of the centred logits' error; `noise` is the same for the honest run."""
    noise: float | None = None
    notes: list[str] = field(default_factory=list)
