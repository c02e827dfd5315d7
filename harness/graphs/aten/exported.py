"""Reads a .pt2 without running anything in it.

`torch.export.load` unpickles what it finds, and evaluates the file's shape expressions and guards as Python.
"""

from __future__ import annotations

import io
import json
import pickle
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from ...core.errors import UsageError
from ...core.lookalikes import refuse_lfs_pointer
from ...worker.torch_models import Exported
from ...worker.torch_tensors import dtype_name
from ..graph import Port
from .exported_source import IF_TRUSTED, Json, SourceWriter, dtype_of
from .file import TorchModel
from .source import literal

_WEIGHTS = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}
_MUTATIONS = {
    "buffer_mutation": "buffer_name",
    "parameter_mutation": "parameter_name",
    "user_input_mutation": "user_input_name",
}


@dataclass(frozen=True)
class Archive:
    model: TorchModel
    examples: dict[str, Any]
    ports: list[Port]


def _length(size: Json) -> int:
    return int(size["as_int"] if "as_int" in size else size["as_expr"]["hint"]["as_int"])


def _kinds_and_specs(specs: Sequence[Json]) -> list[tuple[str, Json]]:
    """The file holds each input or output of the signature as a mapping with one key, its kind."""
    return [next(iter(spec.items())) for spec in specs]


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self.archive = archive
        self.name = name
        self.root = archive.namelist()[0].partition("/")[0]
        self.program = json.loads(self._read("models/model.json"))["graph_module"]
        self.stored = {
            key: (folder, entry)
            for folder in ("weights", "constants")
            for key, entry in json.loads(self._read(f"data/{folder}/model_{folder}_config.json"))["config"].items()
        }
        self._storages: dict[str, Tensor] = {}

    def _read(self, path: str) -> bytes:
        return self.archive.read(f"{self.root}/{path}")

    def _unpickled(self, path: str) -> Any:
        try:
            return torch.load(io.BytesIO(self._read(path)), map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise UsageError(f"{self.name} holds a pickle that would run code, in {path}; {IF_TRUSTED}") from None

    def weight(self, key: str) -> Tensor:
        folder, entry = self.stored[key]
        path, meta = f"data/{folder}/{entry['path_name']}", entry["tensor_meta"]
        if entry["use_pickle"]:
            return torch.as_tensor(self._unpickled(path))
        shape, dtype = [_length(size) for size in meta["sizes"]], dtype_of(meta["dtype"])
        if 0 in shape:
            return torch.empty(shape, dtype=dtype)
        if path not in self._storages:  # tied weights share one
            self._storages[path] = torch.frombuffer(bytearray(self._read(path)), dtype=dtype)
        strides = [_length(stride) for stride in meta["strides"]]
        return self._storages[path].as_strided(shape, strides, _length(meta["storage_offset"]))

    def examples(self, count: int) -> list[Any]:
        """One for each of the call's arguments, the constant ones included."""
        is_stored = bool(self._read("data/sample_inputs/model.pt"))
        leaves = tree_leaves(self._unpickled("data/sample_inputs/model.pt")) if is_stored else []
        if len(leaves) != count:
            raise UsageError(f"{self.name} holds no example inputs; export it again, and leave its example_inputs in")
        return leaves

    def port(self, name: str, example: Any) -> Port:
        if not isinstance(example, Tensor):
            return Port(name, dtype_name(torch.tensor(example)), ())
        sizes = self.program["graph"]["tensor_values"][name]["sizes"]
        dims = tuple(size.get("as_int") or size.get("as_expr", {}).get("expr_str", 0) for size in sizes)
        return Port(name, dtype_name(example), dims)


def _archive(reader: _Reader, path: Path, folder: Path) -> Archive:
    signature, writer = reader.program["signature"], SourceWriter(path.name)
    specs = _kinds_and_specs(signature["input_specs"])
    arguments = [(kind, spec) for kind, spec in specs if kind not in _WEIGHTS]
    if unknown := {kind for kind, _ in arguments} - {"user_input", "constant_input"}:
        raise UsageError(f"{path.name} has an input of the kind {min(unknown)}, which opdiff does not run")
    scope: dict[str, str] = {}
    examples: dict[str, Any] = {}
    for (kind, spec), example in zip(arguments, reader.examples(len(arguments))):
        if kind == "user_input":
            writer.bind(spec["arg"], f"x{len(examples)}", scope)
            examples[next(reversed(scope))] = example
    targets, weights = dict(scope), dict[str, tuple[Tensor, bool]]()
    for kind, spec in specs:
        if kind in _WEIGHTS:
            key, attribute = spec[_WEIGHTS[kind]], f"w{len(weights)}"
            scope[spec["arg"]["name"]] = targets[key] = f"self.{attribute}"
            weights[attribute] = reader.weight(key), kind == "parameter"
    writer.start(len(examples))
    writer.add_nodes(reader.program["graph"], scope)
    returned = []
    for kind, spec in _kinds_and_specs(signature["output_specs"]):
        if kind in _MUTATIONS:
            writer.add(f"{targets[spec[_MUTATIONS[kind]]]}.copy_({scope[spec['arg']['name']]})")
        elif kind == "user_output":
            returned.append(writer.value(spec["arg"], scope))
    writer.add(f"return {literal(returned)}")
    module = Exported("\n".join(writer.lines))
    for attribute, (weight, is_a_parameter) in weights.items():
        if is_a_parameter and weight.is_floating_point():
            module.register_parameter(attribute, torch.nn.Parameter(weight))
        else:
            module.register_buffer(attribute, weight)
    origins = {(Exported.FILENAME, line): origin for line, origin in writer.origins.items()}
    model = TorchModel(module, path.name, folder, files=[path], origins=origins)
    return Archive(model, examples, [reader.port(name, example) for name, example in examples.items()])


def load(path: Path, folder: Path) -> Archive:
    try:
        refuse_lfs_pointer(path)
        with zipfile.ZipFile(path) as archive:
            return _archive(_Reader(archive, path.name), path, folder)
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (
        zipfile.BadZipFile,
        AttributeError,
        LookupError,
        SyntaxError,
        ValueError,
        TypeError,
        RuntimeError,
        EOFError,
    ) as error:
        what = "truncated, or not a program that torch.export.save of torch 2.9 or later wrote"
        raise UsageError(f"{path} is {what} ({type(error).__name__}: {str(error)[:80]})") from None
