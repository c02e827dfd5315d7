"""What the analyses of a model hand to the report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx

from ..core.exact import Exact
from ..core.model_details import Culprit
from ..core.result import Result


@dataclass(frozen=True)
class NodeFinding:
    """A culprit, with what it takes to show it apart from the model."""

    culprit: Culprit
    result: Result
    nodes: Sequence[onnx.NodeProto] = ()
    inputs: Mapping[str, Any] = field(default_factory=dict)
    expected: Mapping[str, Exact] = field(default_factory=dict)
    """Standards under `noise.BUDGET`."""
