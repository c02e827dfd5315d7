"""The sets of inputs that the user gave, checked against the model."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...core import dtypes
from ...core.errors import UsageError, unknown
from ...core.tensor import Array
from ...graphs.graph import Port
from ..files.loading import RawLayout, load

_ITERATION = re.compile(r"(?P<name>.*)#(?P<number>\d+)")
"""How the tensors of a file's later iterations are named."""


@dataclass(frozen=True)
class InputSet:
    name: str
    inputs: Mapping[str, Array]
    expected: Mapping[str, Array] = field(default_factory=dict)
    """The outputs that are stored with it."""
    is_generated: bool = False
    is_stress: bool = False
    """Its values are meant to be unusual, so the model need not be fit for them."""


def check_types(model: str, ports: Iterable[Port]) -> None:
    for port in ports:
        if port.dtype and port.dtype not in dtypes.SENDABLE:
            kind = "string" if port.dtype == "object" else port.dtype
            raise UsageError(f"{model}: opdiff has no type for {port.name!r}, which is {kind}")


def checked(ports: Sequence[Port], tensors: Mapping[str, Array], source: str) -> dict[str, Array]:
    names = [port.name for port in ports]
    if list(tensors) == [""] and len(names) == 1:
        tensors = {names[0]: tensors[""]}
    if surplus := tensors.keys() - set(names):
        raise unknown("input", min(surplus), names, source)
    for port in ports:
        if port.name not in tensors:
            raise UsageError(f"{source} has no tensor for the input {port.name!r}")
        array, start = tensors[port.name], f"{source}: the input {port.name!r} has the"
        if array.dtype.name != port.dtype:
            raise UsageError(f"{start} dtype {array.dtype.name}, and the model takes {port.dtype}")
        if not port.takes_shape(array.shape):
            raise UsageError(f"{start} shape {list(array.shape)}, and the model takes {list(port.dims or ())}")
    return {name: tensors[name] for name in names}


def from_file(ports: Sequence[Port], source: str, layout: RawLayout) -> list[InputSet]:
    """One set for each iteration in the file."""
    names = {port.name for port in ports}
    iterations: dict[int, dict[str, Array]] = {0: {}}
    for name, array in load(source, layout).items():
        later = None if name in names else _ITERATION.fullmatch(name)
        number, input_name = (int(later["number"]), later["name"]) if later else (0, name)
        iterations.setdefault(number, {})[input_name] = array
    file = Path(source).name
    if len(iterations) == 1:
        return [InputSet(file, checked(ports, iterations[0], source))]
    return [
        InputSet(f"{file}, iteration {number}", checked(ports, tensors, f"{source}, iteration {number}"))
        for number, tensors in sorted(iterations.items())
    ]


def _in_numeric_order(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: (len(path.name), path.name))


def _numbered(data_set: Path, kind: str, names: Sequence[str]) -> dict[str, Array]:
    """A tensor goes by the name in its file if the model has that, and otherwise by its place."""
    paths = _in_numeric_order(data_set.glob(f"{kind}_*.pb"))
    if len(paths) > len(names):
        raise UsageError(f"{data_set} has {len(paths)} {kind}s, and the model has {len(names)}")
    loaded = [next(iter(load(str(path)).items())) for path in paths]
    return {own if own in names else name: array for name, (own, array) in zip(names, loaded)}


def from_test_data(ports: Sequence[Port], outputs: Sequence[str], folder: Path) -> list[InputSet]:
    """ONNX's test-data layout: test_data_set_N/input_N.pb and, if there are any, output_N.pb."""
    names = [port.name for port in ports]
    return [
        InputSet(
            data_set.name,
            checked(ports, _numbered(data_set, "input", names), str(data_set)),
            _numbered(data_set, "output", outputs) if outputs else {},
        )
        for data_set in _in_numeric_order(folder.glob("test_data_set_*"))
    ]
