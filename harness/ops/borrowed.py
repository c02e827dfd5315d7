"""Cases that are made at run time, from another project's samples or from the nodes of a model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol

from ..core.arithmetic import Arithmetic
from ..core.exact import Effort, Exact
from ..core.tensor import Array
from ..core.tolerance import SubjectLimits
from ..worker.backend import Converter, Spec
from .case import Case, Variant


@dataclass(frozen=True)
class Derivable:
    """What a reference needs to derive its allowances."""

    limits: SubjectLimits
    effort: Effort = Effort.USUAL

    @property
    def closest_look(self) -> SubjectLimits | None:
        return self.limits if self.effort is Effort.THOROUGH else None


class BorrowedCase(Case):
    """One sample in one dtype. It has no builders: it writes its model as bytes, and has its reference as a method."""

    model_format: str
    """The format of those bytes."""
    exporter: ClassVar[type[Converter] | None] = None
    """What makes an ONNX model of them."""

    def __init__(self, name: str, variants: Sequence[Variant], dtype: str, summary: str) -> None:
        super().__init__(name, self.exact, variants, dtypes=[dtype])
        self.summary = summary
        self.used_by: tuple[str, ...] = ()
        """The names of a model's nodes that it stands for."""
        self.is_essential = True
        """Whether it runs even where each graph takes a second or so to build."""
        self.has_gradients = False
        self.is_checked_by_eager_torch = False
        """Whether its reference runs the very kernels of the backend `torch`, on which it therefore cannot fail."""

    @staticmethod
    def _checked(name: str) -> str:
        return name  # the lender's own, which may have dots

    @property
    def is_bundled(self) -> bool:
        return True

    def serialized(self, specs: Sequence[Spec], constants: Mapping[str, Array], opset: int | None) -> bytes:
        """Raises `Unsupported`."""
        raise NotImplementedError

    def exact(self, operands: Mapping[str, Array], arithmetic: Arithmetic, derivable: Derivable | None) -> list[Exact]:
        """Without `derivable`, only the values count. Raises `OutsideDomain`."""
        raise NotImplementedError


class NoCheck(Exception):
    """A sample gives no check, for the reason that this holds."""


@dataclass
class LeftOut:
    """The samples of a suite that give no check."""

    samples: dict[tuple[str, str], str] = field(default_factory=dict)
    """The reason for each op and sample."""

    def add(self, op: str, sample: str, reason: str) -> None:
        self.samples[op, sample] = reason

    @property
    def ops_by_reason(self) -> dict[str, list[str]]:
        """An op comes once for each of its samples."""
        ops: dict[str, list[str]] = {}
        for (op, _), reason in self.samples.items():
            ops.setdefault(reason, []).append(op)
        return ops


class Suite(Protocol):
    left_out: LeftOut
    """It holds the samples of the ops whose cases were asked for so far."""

    @property
    def ops(self) -> Sequence[str]: ...

    def cases(self, op: str, dtypes_wanted: Sequence[str], every_sample: bool) -> Iterable[BorrowedCase]:
        """The op's cases in these dtypes, or else in the usual ones. A suite may leave out samples that are alike."""


class ModelSuite(Suite, Protocol):
    @property
    def usual_backend(self) -> str: ...

    @property
    def files(self) -> list[Path]:
        """The user's files, which no report may replace."""

    @property
    def options(self) -> list[str]:
        """The words of a command that name the model."""
