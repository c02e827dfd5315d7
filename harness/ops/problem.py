"""One variant in one dtype: its constants, its model in each format, and its inputs."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.tensor import Array
from ..inputs import ABSENT, InputClass, drawn, normal
from ..oracle.quantized import Calibration, weight_dtype
from ..worker.backend import Spec, Unsupported, storage_dtype
from .case import Case, Variant, keywords_for

Tensors = Mapping[str, Array]


@dataclass(frozen=True, eq=False)
class Problem:
    case: Case
    variant: Variant
    dtype: str
    calibration: Calibration | None = None
    """The ranges of a quantized problem's tensors; `expected.problem_of` makes them."""

    @property
    def storage(self) -> str:
        return storage_dtype(self.dtype)

    @cached_property
    def specs(self) -> list[Spec]:
        """The graph's inputs."""
        return [
            Spec(name, operand.dtype or self.storage, operand.shape)
            for name, operand in self.variant.operands.items()
            if operand is not ABSENT and not operand.constant
        ]

    @cached_property
    def constants(self) -> Tensors:
        return self._drawn([name for name, one in self.variant.operands.items() if one.constant], normal, "constant")

    def inputs(self, input_class: InputClass, seed: int) -> Tensors:
        values = self._drawn([spec.name for spec in self.specs], input_class, f"{input_class.name}/{seed}")
        ranges = self.calibration.operands if self.calibration else {}
        return {
            name: x.clip(ranges[name].low, ranges[name].high) if name in ranges else x for name, x in values.items()
        }

    def _drawn(self, names: Sequence[str], input_class: InputClass, key: str) -> Tensors:
        def rng_for(name: str) -> np.random.Generator:
            # Seeded by name alone, so that no order of checks, worker count or hash seed can change an input.
            seed = f"{self.case.name}/{self.variant.name}/{self.storage}/{name}/{key}"
            return np.random.default_rng(int.from_bytes(hashlib.sha256(seed.encode()).digest()))

        operands = {name: self.variant.operands[name] for name in names}
        return drawn(operands, input_class, rng_for, self.storage, self.variant.attributes)

    def operands(self, inputs: Tensors) -> list[Array | None]:
        """Every positional argument of a builder or a reference."""
        return [inputs.get(name, self.constants.get(name)) for name in self.variant.operands]

    def onnx(self, opset: int | None = None, with_qdq: bool = True) -> bytes:
        """Raises `Unsupported` where ONNX lacks the op in this dtype or opset; all else is the builder's fault."""
        from onnx.checker import ValidationError

        from ..graphs.onnx.building import OPSET, NoSuchOp, TypeNotAllowed

        first_dtype = self.variant.dtypes[0]
        try:
            return self._build_onnx(opset or OPSET, with_qdq)
        except (TypeNotAllowed, NoSuchOp, ValidationError) as error:
            is_older_opset = (opset or OPSET) < OPSET
            refuses_the_dtype = isinstance(error, TypeNotAllowed) and error.dtype == self.dtype
            if not is_older_opset and not (refuses_the_dtype and self.dtype != first_dtype):
                raise
            # A builder that fails in its first dtype too is just wrong.
            Problem(self.case, self.variant, first_dtype)._build_onnx(OPSET, with_qdq=False)
            raise Unsupported(str(error).splitlines()[0]) from None

    def _build_onnx(self, opset: int, with_qdq: bool) -> bytes:
        from ..graphs.onnx.building import OnnxBuilder

        graph = OnnxBuilder(self.case.name, opset)
        symbols = {spec.name: graph.input(spec.name, spec.dtype, spec.shape) for spec in self.specs}
        symbols |= {name: graph.constant(array, array.dtype.name, name) for name, array in self.constants.items()}
        calibration = self.calibration if with_qdq else None
        if calibration:
            for name, limits in calibration.operands.items():
                dtype = weight_dtype(self.dtype) if name in self.constants else self.dtype
                symbols[name] = graph.quantized(symbols[name], limits.scale(dtype), dtype)
        builder = self.case.builder("onnx", self.variant)
        assert builder is not None
        operands = [symbols.get(name) for name in self.variant.operands]
        outputs = builder(graph, *operands, **keywords_for(builder, self.variant, self.storage))
        if calibration:
            each = zip(outputs if isinstance(outputs, (list, tuple)) else [outputs], calibration.outputs)
            outputs = [graph.quantized(output, limits.scale(self.dtype), self.dtype) for output, limits in each]
        return bytes(graph.model(outputs).SerializeToString())
