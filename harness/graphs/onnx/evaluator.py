"""ONNX's own evaluator, for the ops that have no reference of opdiff's."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx

from ...core import dtypes
from ..graph import InputsRejected, NoReference, Value
from ..values import is_array, is_float, widened

_RECURRENT = ("activation_alpha", "activation_beta", "activations", "clip")
UNREAD: Mapping[str, Sequence[str]] = {
    "CastLike": ("round_mode",),
    "GRU": _RECURRENT,
    "LSTM": (*_RECURRENT, "input_forget"),
    "RNN": ("clip",),
    "TopK": ("sorted",),
}
"""The attributes that the evaluator takes and never reads, though they change the result."""
_ON_STORED_TYPES = (
    "Bit",
    "Cast",
    "ConvInteger",
    "DequantizeLinear",
    "DynamicQuantizeLinear",
    "QLinear",
    "QuantizeLinear",
)
"""How the names of the ops start whose meaning depends on their operands' dtypes."""


def _as_stored(value: Value, dtype: str) -> Value:
    return dtypes.cast(value, dtype) if is_array(value) and dtype and value.dtype.name != dtype else value


class Evaluator:
    """Runs one node, on operands that are given by their places."""

    def __init__(self, node: onnx.NodeProto, opsets: Mapping[str, int]) -> None:
        from onnx.reference import ReferenceEvaluator

        self.node = node
        inputs = [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(node.input) if name]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        graph = onnx.helper.make_graph([node], "node", inputs, outputs)
        try:
            self._loaded = ReferenceEvaluator(graph, opsets=dict(opsets))
        except Exception as error:  # it has no common class for an op that it lacks
            raise NoReference(f"no reference for {' '.join(filter(None, (node.domain, node.op_type)))}") from error

    def _forms(self, operands: Sequence[Value], types: Sequence[str]) -> Iterator[list[Value]]:
        """The operands with their floats in float64, and then as they are stored, for an op that refuses that."""
        if not self.node.op_type.startswith(_ON_STORED_TYPES):
            yield [
                widened(value) if is_float(value) or isinstance(value, list) else _as_stored(value, dtype)
                for value, dtype in zip(operands, types)
            ]
        yield [_as_stored(value, dtype) for value, dtype in zip(operands, types)]

    def __call__(self, operands: Sequence[Value], types: Sequence[str]) -> list[Value]:
        node = self.node
        for form in self._forms(operands, types):
            try:
                with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                    results = iter(self._loaded.run(None, {name: x for name, x in zip(node.input, form) if name}))
            except Exception as error:  # its ops raise whatever numpy does
                failure = error
            else:
                values = [next(results, None) if name else None for name in node.output]
                return [np.asarray(value) if isinstance(value, np.generic) else value for value in values]
        kind = InputsRejected if isinstance(failure, ValueError | IndexError) else NoReference
        raise kind(f"ONNX's evaluator fails on it: {str(failure)[:120]}") from failure
