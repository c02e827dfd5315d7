"""The opset in which a node test is built. Tests use each op's newest version, which few runtimes have yet."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from ...core import dtypes
from ...graphs.onnx.building import OPSET
from ...graphs.onnx.semantics import attributes_of
from .onnx_operands import takes

_NEWEST_READ = 29
"""What each op's versions up to this one have changed is known to `_has_a_newer_meaning`."""


def _has_a_newer_meaning(node: onnx.NodeProto, dtype: str) -> bool:
    """Whether the node relies on a change that the schemas' signatures do not show."""
    if node.op_type == "Mod":
        return bool(attributes_of(node.attribute).get("fmod")) != dtypes.is_float(dtype)
    return node.op_type in ("Attention", "BitShift", "HammingWindow")


def fits_the_usual_opset(node: onnx.NodeProto, opset: int, input_dtypes: Sequence[str | None]) -> bool:
    """Whether the node means in opdiff's usual opset what it means in its own."""
    if not onnx.defs.has(node.op_type, OPSET):
        return False
    own, usual = (onnx.defs.get_schema(node.op_type, version) for version in (opset, OPSET))
    if own.since_version <= usual.since_version:
        return own.since_version == usual.since_version and not usual.deprecated
    if own.since_version > _NEWEST_READ or len(node.input) > usual.max_input:
        return False
    for name, value in attributes_of(node.attribute).items():
        if name not in usual.attributes:
            return False
        is_a_choice = isinstance(value, str) and value in own.attributes[name].description
        if is_a_choice and value not in usual.attributes[name].description:
            return False
    takes_its_dtypes = all(takes(usual, place, dtype) for place, dtype in enumerate(input_dtypes) if dtype)
    return takes_its_dtypes and not _has_a_newer_meaning(node, next(filter(None, input_dtypes), ""))
