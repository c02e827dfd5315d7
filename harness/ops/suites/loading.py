"""Finds a suite by its name. A suite's library loads only when it is needed."""

from __future__ import annotations

from ...core.check_id import ONNX_SUITE
from ..borrowed import Suite


def suite_named(name: str) -> Suite:
    if name == ONNX_SUITE:
        from .onnx_suite import OnnxSuite

        return OnnxSuite()
    from .opinfo_suite import OpInfoSuite

    return OpInfoSuite()


def may_be_borrowed(op: str) -> bool:
    """Whether ONNX or torch has an op of this name. It does not load OpInfo, which takes seconds."""
    if op in suite_named(ONNX_SUITE).ops:
        return True
    import torch

    return any(hasattr(owner, op.partition(".")[0]) for owner in (torch, torch.Tensor, torch.ops.aten))
