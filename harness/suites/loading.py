"""Finds a suite by its name. A suite's library loads only when it is needed."""

from __future__ import annotations

from ..catalog.borrowed import Suite
from ..core.check_id import ONNX_SUITE


def suite_named(name: str) -> Suite:
    if name == ONNX_SUITE:
        from .onnx_suite import OnnxSuite

        return OnnxSuite()
    from .opinfo_suite import OpInfoSuite

    return OpInfoSuite()
