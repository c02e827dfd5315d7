"""The graph in a .pt2 as Python source. The file supplies only literals, and the names of ATen's own ops."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._export.serde import serialize

from ...core.errors import UsageError
from ...core.model_details import Origin
from .source import IMPORTS, Code, call_of, literal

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


def dtype_of(number: int) -> torch.dtype:
    dtype: torch.dtype = _ENUMS["as_scalar_type"][number]
    return dtype


def _origin(metadata: Json) -> Origin:
    innermost_module = metadata.get("nn_module_stack", "").rpartition(";")[2].split(",")
    frames = _FRAME.findall(metadata.get("stack_trace", ""))
    own = [frame for frame in frames if "/torch/" not in frame[0] and not frame[0].startswith("<eval")]
    file, line, code = own[-1] if own else ("", 0, "")
    return Origin(innermost_module[1] if innermost_module[1:] else "", file, int(line), code.strip())


class SourceWriter:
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
