"""Reads a .pt2 without running anything in it.

`torch.export.load` unpickles what it finds, and evaluates the file's shape expressions and guards as Python.
"""

from __future__ import annotations

import io
import json
import pickle
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._export.serde import serialize
from torch.utils._pytree import tree_leaves

from ...core.errors import UsageError
from ...core.lookalikes import refuse_lfs_pointer
from ...core.model_details import Origin
from ...worker.torch_models import Exported
from ...worker.torch_tensors import dtype_name
from ..graph import Port
from .file import TorchModel
from .source import IMPORTS, Code, call_of, literal

_WEIGHTS = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}
_MUTATIONS = {
    "buffer_mutation": "buffer_name",
    "parameter_mutation": "parameter_name",
    "user_input_mutation": "user_input_name",
}

Json = Mapping[str, Any]

IF_TRUSTED = "if you trust it, load it with torch.export.load in a function of your own, and name that as FILE.py:NAME"
_OPERATORS = "add and_ eq floordiv ge getitem gt le lshift lt mod mul ne neg or_ pos pow rshift sub truediv"
_ON_NUMBERS = {
    **{f"_operator.{name}": f"operator.{name}" for name in _OPERATORS.split()},
    **{f"math.{name}": f"math.{name}" for name in ("ceil", "floor", "trunc")},
    **{f"torch.sym_{name}": f"torch.sym_{name}" for name in ("float", "int", "ite", "max", "min", "not", "sqrt")},
}
_NAMESPACES = ("aten", "prims", "quantized_decomposed")
_REFUSED = re.compile(r"from_file|save|_print|set_?|resize.*|_reshape_alias.*|_unsafe_(?!view).*|unsafe_.*")
"""The ops that touch files, or that trust their arguments to stay inside a tensor."""
_CHECKED_FORMS = {
    "_unsafe_index": "index",
    "_unsafe_index_put": "index_put",
    "unsafe_split": "split",
    "unsafe_chunk": "chunk",
}
_PLAIN_TEXT = re.compile(r"[\w ,.>-]*", re.ASCII)
"""Enough for a mode or an einsum. A compiler pastes strings into the code that it generates."""
_ENUMS = {
    "as_scalar_type": serialize._SERIALIZE_TO_TORCH_DTYPE,
    "as_layout": serialize._SERIALIZE_TO_TORCH_LAYOUT,
    "as_memory_format": serialize._SERIALIZE_TO_TORCH_MEMORY_FORMAT,
}
_LITERALS = ("as_bool", "as_bools", "as_float_lists", "as_int", "as_int_lists", "as_ints", "as_string", "as_strings")
_LISTS = ("as_optional_tensors", "as_sym_bools", "as_sym_floats", "as_sym_ints")
_UNIONS = ("as_optional_tensor", "as_sym_bool", "as_sym_float", "as_sym_int")
_FRAME = re.compile(r'File "([^"]*)", line (\d+), in .*(?:\n {4}(.*))?')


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


def _dtype_of(number: int) -> torch.dtype:
    dtype: torch.dtype = _ENUMS["as_scalar_type"][number]
    return dtype


def _origin(metadata: Json) -> Origin:
    innermost_module = metadata.get("nn_module_stack", "").rpartition(";")[2].split(",")
    frames = _FRAME.findall(metadata.get("stack_trace", ""))
    own = [frame for frame in frames if "/torch/" not in frame[0] and not frame[0].startswith("<eval")]
    file, line, code = own[-1] if own else ("", 0, "")
    return Origin(innermost_module[1] if innermost_module[1:] else "", file, int(line), code.strip())


class _SourceWriter:
    """The graph as Python source. The file supplies only literals, and the names of ATen's own ops."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lines = ["import math", "import operator", *IMPORTS.splitlines()]
        self.origins: dict[int, Origin] = {}
        """The origin of each call, by its line number."""
        self._indent = ""

    def _refusal(self, what: str) -> UsageError:
        return UsageError(f"{self.name} has {what}, which opdiff does not run; {IF_TRUSTED}")

    def add(self, line: str) -> None:
        self.lines.append(self._indent + line)

    def value(self, argument: Json, scope: Mapping[str, str]) -> Any:
        ((kind, content),) = argument.items()
        if kind in ("as_tensor", "as_name"):
            return Code(scope[content if kind == "as_name" else content["name"]])
        if kind == "as_tensors":
            return [Code(scope[one["name"]]) for one in content]
        if kind in _UNIONS:
            return self.value(content, scope)
        if kind in _LISTS:
            return [self.value(one, scope) for one in content]
        if kind in _ENUMS:
            return _ENUMS[kind][content]
        if kind in ("as_float", "as_floats"):  # an infinity is a word
            return float(content) if kind == "as_float" else list(map(float, content))
        if kind == "as_complex":
            return complex(content["real"], content["imag"])
        if kind in ("as_none", "as_device"):
            return None if kind == "as_none" else torch.device("cpu")
        if kind in ("as_string", "as_strings") and not _PLAIN_TEXT.fullmatch("".join(content)):
            raise self._refusal("a string argument with other characters than a name's")
        if kind in _LITERALS:
            return content
        raise self._refusal(f"an argument of the kind {kind}")

    def bind(self, argument: Json, expression: str, scope: dict[str, str]) -> None:
        """Notes the expression under which each name in a result or an input is found."""
        ((kind, content),) = argument.items()
        if kind in ("as_tensor", "as_name"):
            scope[content if kind == "as_name" else content["name"]] = expression
        elif kind == "as_tensors":
            scope |= {one["name"]: f"{expression}[{index}]" for index, one in enumerate(content)}
        elif kind in _UNIONS:
            self.bind(content, expression, scope)

    def _argument(self, named: Json, scope: Mapping[str, str]) -> Any:
        if named["name"] == "assert_msg":  # it is free text, which must not get into the source
            return "an assertion of the program failed"
        return self.value(named["arg"], scope)

    def _call(self, node: Json, scope: Mapping[str, str]) -> str:
        target = node["target"]
        arguments = {one["name"]: self._argument(one, scope) for one in node["inputs"]}
        if target in _ON_NUMBERS:
            operands = ", ".join(literal(self.value(one["arg"], scope)) for one in node["inputs"])
            return f"{_ON_NUMBERS[target]}({operands})"
        named = re.fullmatch(r"torch\.ops\.(\w+)\.(\w+)\.(\w+)", target)
        name = _CHECKED_FORMS.get(named[2], named[2]) if named else ""
        if named is None or named[1] not in _NAMESPACES or _REFUSED.fullmatch(name):
            raise self._refusal(f"the op {target}")
        op = getattr(getattr(getattr(torch.ops, named[1]), name, None), named[3], None)
        if not isinstance(op, torch._ops.OpOverload) or arguments.keys() - {one.name for one in op._schema.arguments}:
            raise self._refusal(f"the op {target} in a form that this torch lacks")
        return call_of(op, arguments)

    def _block(self, header: str, graph: Json, operands: Sequence[Any], variable: str) -> None:
        scope: dict[str, str] = {}
        for declared, operand in zip(graph["inputs"], operands, strict=True):
            self.bind(declared, literal(operand), scope)
        self.add(header)
        self._indent += "    "
        self.add_nodes(graph, scope)
        self.add(f"{variable} = {literal([self.value(one, scope) for one in graph['outputs']])}")
        self._indent = self._indent[:-4]

    def _with_bodies(self, node: Json, scope: Mapping[str, str], variable: str) -> None:
        kind, given = node["target"].rpartition(".")[2], [one["arg"] for one in node["inputs"]]
        graphs = [one["as_graph"]["graph"] for one in given if "as_graph" in one]
        values = [self.value(one, scope) for one in given if "as_graph" not in one]
        if kind == "cond":
            self._block(f"if {literal(values[0])}:", graphs[0], values[1], variable)
            self._block("else:", graphs[1], values[1], variable)
        elif kind == "wrap_with_set_grad_enabled":
            header = f"with torch.set_grad_enabled({literal(values[0])} and torch.is_grad_enabled()):"
            self._block(header, graphs[0], values[1:], variable)
        elif kind == "wrap_with_autocast":
            self._block(f"with torch.autocast({', '.join(map(literal, values[:4]))}):", graphs[0], values[4:], variable)
        else:
            raise self._refusal(f"the op {node['target']}")

    def add_nodes(self, graph: Json, scope: dict[str, str]) -> None:
        for node in graph["nodes"]:
            variable, results = f"v{len(self.lines)}", node["outputs"]
            has_bodies = node["target"].startswith("torch.ops.higher_order.")
            if has_bodies:
                self._with_bodies(node, scope, variable)
            else:
                self.add(f"{variable} = {self._call(node, scope)}")
                self.origins[len(self.lines)] = _origin(node["metadata"])
            for index, result in enumerate(results):
                self.bind(result, f"{variable}[{index}]" if has_bodies or len(results) > 1 else variable, scope)

    def start(self, inputs: int) -> None:
        self.add(f"def forward(self, {', '.join(f'x{index}' for index in range(inputs))}):")
        self._indent = "    "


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
        shape, dtype = [_length(size) for size in meta["sizes"]], _dtype_of(meta["dtype"])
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
    signature, writer = reader.program["signature"], _SourceWriter(path.name)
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
