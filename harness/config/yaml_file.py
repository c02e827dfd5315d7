"""Reads YAML so that every complaint can name its file and line."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from ..core.errors import UsageError, unknown
from ..core.lookalikes import refuse_lfs_pointer, refuse_lookalike

MAX_BYTES = 1 << 20
_MOST_VALUES = 1_000_000
BUNDLED = Path(__file__).parent.parent
ISSUES_OF_THE_SUITES = BUNDLED / "ops" / "suites" / "known-issues"


@dataclass(frozen=True)
class Item:
    """A value in a YAML file."""

    value: Any
    file: str
    line: int

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}"

    def refuse(self, problem: str) -> UsageError:
        return UsageError(f"{self.where}: {problem}")

    def mapping(self, keys: Collection[str] | None = None, required: Collection[str] = ()) -> dict[str, Item]:
        pairs = CommentedMap() if self.value is None else self.value
        if not isinstance(pairs, CommentedMap):
            raise self.refuse(f"expected 'key: value' pairs, found {_kind(self.value)}")
        items = {}
        for key, value in pairs.items():
            place = (pairs.lc.data or {}).get(key)  # a key merged in from an anchor has none
            item = Item(value, self.file, place[0] + 1 if place else self.line)
            if keys is not None and key not in keys:
                raise unknown("key", key, keys, item.where)
            items[str(key)] = item
        for key in required:
            if key not in items:
                raise self.refuse(f"{key!r} is missing")
        return items

    def sequence(self) -> list[Item]:
        values = CommentedSeq() if self.value is None else self.value
        if not isinstance(values, CommentedSeq):
            raise self.refuse(f"expected a list, found {_kind(self.value)}; start each entry with '- '")
        return [Item(value, self.file, values.lc.item(i)[0] + 1) for i, value in enumerate(values)]

    def text(self) -> str:
        if self.value is None or isinstance(self.value, (dict, list)):
            raise self.refuse(f"expected text, found {_kind(self.value)}")
        return str(self.value).strip()

    def texts(self) -> tuple[str, ...]:
        """One text, or a list of at least one."""
        if isinstance(self.value, list) and not self.value:
            raise self.refuse("the list is empty")
        return tuple(item.text() for item in (self.sequence() if isinstance(self.value, list) else [self]))

    def amount(self, name: str) -> float:
        """A finite number that is not negative."""
        try:
            number = float(self.text())
        except ValueError:
            raise self.refuse(f"{name} must be a number such as 1e-5, not {_kind(self.value)}") from None
        if not math.isfinite(number) or number < 0:
            raise self.refuse(f"{name} must be finite and not negative, but is {self.value}")
        return number


def _kind(value: Any) -> str:
    if isinstance(value, (dict, list)):
        return "'key: value' pairs" if isinstance(value, dict) else "a list"
    return "nothing" if value is None else repr(value)


def shown(path: Path) -> str:
    """A short name for the file that holds no home folder where that can be helped."""
    real = path.resolve()
    if real.is_relative_to(ISSUES_OF_THE_SUITES.resolve()):
        return f"bundled {real.parent.name}/{real.name}"
    if real == (BUNDLED / path.name).resolve() and not real.is_relative_to(Path.cwd().resolve() / path.name):
        return f"bundled {path.name}"
    return min(os.path.relpath(real), str(real), key=len)


def read(path: Path) -> Item:
    name = shown(path)
    try:
        refuse_lfs_pointer(path)
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{name} is larger than the limit of {MAX_BYTES >> 20} MiB")
    return parse(data, name, is_bundled=path.is_relative_to(BUNDLED))


def text_to_edit(path: Path) -> str:
    """The file with its own line ends, or nothing if it does not exist yet."""
    refuse_lookalike(path)
    return path.read_bytes().decode() if path.exists() else ""


def _expanded_size(node: Node, sizes: dict[int, float]) -> float:
    """How many values the node stands for once every alias in it is spelt out."""
    if id(node) not in sizes:
        sizes[id(node)] = math.inf  # for an alias of a node inside that node
        children = node.value if isinstance(node, SequenceNode) else []
        if isinstance(node, MappingNode):
            children = [child for pair in node.value for child in pair]
        sizes[id(node)] = 1 + sum(_expanded_size(child, sizes) for child in children)
    return sizes[id(node)]


def _composed(data: bytes, is_bundled: bool) -> Node | None:
    """The C parser is ten times as fast on the long bundled files. It refuses some YAML 1.2, which an edit may add."""
    if is_bundled:
        with suppress(YAMLError):
            return cast(Node | None, YAML(typ="safe").compose(data))
    return cast(Node | None, YAML().compose(data))


@lru_cache(maxsize=16)  # a test suite calls opdiff many times
def parse(data: bytes, name: str, is_bundled: bool = False) -> Item:
    try:
        with warnings.catch_warnings(action="ignore"):
            root = _composed(data, is_bundled)
            if root is not None and _expanded_size(root, {}) > _MOST_VALUES:
                raise UsageError(f"{name}: its aliases expand to more than the limit of {_MOST_VALUES:,} values")
            return Item(None if root is None else YAML().constructor.construct_document(root), name, 1)
    except UsageError:
        raise
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; quote a glob that starts with '*'" if "alias" in f"{error.context} {error.problem}" else ""
        raise UsageError(f"{name}:{line}: not valid YAML: {error.problem}{hint}") from None
    except (YAMLError, ValueError, RecursionError) as error:
        raise UsageError(f"{name}: not valid YAML in UTF-8: {str(error).splitlines()[0]}") from None


def sections_of(document: Item, keys: Collection[str]) -> dict[str, Item]:
    """A configuration file's sections; one that is left out is empty. The file may say `format: 1`."""
    sections = document.mapping([*keys, "format"])
    version = sections.pop("format", None)
    if version is not None and version.value != 1:
        raise version.refuse(f"this opdiff reads format 1, not {version.value!r}; upgrade opdiff")
    return dict.fromkeys(keys, replace(document, value=None)) | sections
