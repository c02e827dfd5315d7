"""The node tests that are installed with ONNX, as a suite."""

from __future__ import annotations

import pkgutil
import re
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from ...core import dtypes
from ...core.check_id import ONNX_SUITE
from ...core.tensor import Array
from ...graphs.onnx import reading
from ...graphs.onnx.semantics import opsets_of
from ...graphs.onnx.traits import snake_case
from ..borrowed import BorrowedCase, LeftOut, NoCheck
from . import onnx_cases
from .onnx_sample import OnnxSample

_TESTS = "onnx.backend.test.case.node"


def _array(value: Any) -> Array:
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def _variant_name(test_name: str, op: str) -> str:
    """The test's name without the op's, which tests spell in many ways."""
    spelt_anyhow = "_?".join(op.replace("_", ""))
    rest = re.sub(rf"^test_({spelt_anyhow}(_|$))?", "", test_name, flags=re.IGNORECASE)
    return f"{ONNX_SUITE}-{re.sub(r'[^0-9A-Za-z]+', '_', rest) or 'default'}"


def _sample(op: str, test: Any) -> OnnxSample:
    """Raises `NoCheck`."""
    graph = test.model.graph
    if not all(port.type.HasField("tensor_type") for port in (*graph.input, *graph.output)):
        raise NoCheck("it takes or gives a sequence or an optional")
    given, _ = test.data_sets[0]
    by_name = {port.name: _array(value) for port, value in zip(graph.input, given)}
    outputs = [reading.port_of(port) for port in graph.output]
    values = [by_name.get(name) for name in graph.node[0].input]
    return OnnxSample(op, _variant_name(test.name, op), graph.node[0], opsets_of(test.model), values, outputs)


def _has_only(graph: onnx.GraphProto, op_type: str) -> bool:
    """Whether the graph is a single node of this op, in ONNX's own domain."""
    return [(node.op_type, node.domain) for node in graph.node] == [(op_type, "")]


def _without_its_data(sample: OnnxSample) -> tuple[object, ...]:
    """A key that two samples share if they give the same checks once they are refilled."""
    operands = [
        (place, value.shape, None if place in sample.refilled else (value.dtype.name, value.tobytes()))
        for place, value in sample.examples.items()
    ]
    attributes = sorted(attribute.SerializeToString() for attribute in sample.node.attribute)
    return (*operands, *attributes, *map(bool, sample.node.output), frozenset(sample.dtypes))


class OnnxSuite:
    def __init__(self) -> None:
        self.left_out = LeftOut()
        schemas = onnx.defs.get_all_schemas()
        self._op_types = {snake_case(schema.name): schema.name for schema in schemas if schema.domain == ""}

    @property
    def ops(self) -> Sequence[str]:
        return sorted(self._op_types)

    @cached_property
    def _sources(self) -> dict[str, str]:
        """The text of each module of tests. Importing one runs it, so only those that name an op are imported."""
        (folder,) = import_module(_TESTS).__path__
        names = (module.name for module in pkgutil.iter_modules([folder]) if not module.ispkg)
        return {f"{_TESTS}.{name}": Path(folder, f"{name}.py").read_text("utf-8") for name in names}

    def _tests(self, op_type: str) -> list[Any]:
        random_state = np.random.get_state()  # the tests seed it
        with warnings.catch_warnings(action="ignore"):
            for module, source in self._sources.items():
                if f'"{op_type}"' in source:
                    import_module(module)
        np.random.set_state(random_state)
        tests = [test for test in import_module(_TESTS)._NodeTestCases if "_expanded" not in test.name]
        own = [test for test in tests if _has_only(test.model.graph, op_type)]
        return sorted(own, key=lambda test: (len(test.name), test.name))

    def samples(self, op: str) -> Iterator[OnnxSample]:
        tests, names = self._tests(self._op_types[op]), set[str]()
        if not tests:
            self.left_out.add(op, "", "ONNX has no test of it")
        for test in tests:
            try:
                sample = _sample(op, test)
                onnx_cases.check_usable(sample)
            except NoCheck as reason:
                self.left_out.add(op, test.name, str(reason))
                continue
            if sample.name not in names:
                names.add(sample.name)
                yield sample

    def cases(self, op: str, dtypes_wanted: Sequence[str], every_sample: bool) -> Iterator[BorrowedCase]:
        seen = set[tuple[object, ...]]()
        for sample in self.samples(op):
            key = _without_its_data(sample)
            is_new = key not in seen
            seen.add(key)
            yield from onnx_cases.cases_of(sample, dtypes_wanted or dtypes.NAMES, with_hard_inputs=is_new)
