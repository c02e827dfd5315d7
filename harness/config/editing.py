"""Adds entries to a list in the text of a YAML file, and leaves every other character as it is."""

from __future__ import annotations

import io
import re
import sys
from collections.abc import Sequence
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, SequenceNode

Fields = dict[str, Any]
"""One entry, as plain data."""


def _dumped(value: Any) -> str:
    """The value on one line, with the quotes that YAML needs."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = True, sys.maxsize
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda data: True
    yaml.dump({"key": value}, text)
    return text.getvalue().strip().removeprefix("{key: ").removesuffix("}")


def as_block(fields: Fields) -> str:
    """An entry with one field a line. A list of mappings gets one line for each."""
    lines = []
    for key, value in fields.items():
        if isinstance(value, list) and isinstance(value[0], dict):
            lines += [f"{key}:", *(f"  - {_dumped(item)}" for item in value)]
        else:
            lines.append(f"{key}: {_dumped(value)}")
    return "\n".join(lines)


def _sections(text: str) -> list[tuple[Any, Any]]:
    root = YAML().compose(text)
    return root.value if isinstance(root, MappingNode) else []


def with_entries(text: str, section: str, entries: Sequence[str]) -> str:
    """The text with the entries, each given as YAML, at the end of the section's list."""
    newline = "\r\n" if "\r\n" in text else "\n"
    if text.strip("\ufeff") and not text.endswith("\n"):
        text += newline
    if section not in (key.value for key, _ in _sections(text)):
        text += f"{section}:{newline}"
    sections = _sections(text)
    place = next(index for index, (key, _) in enumerate(sections) if key.value == section)
    key, listed = sections[place]
    has_entries = isinstance(listed, SequenceNode) and bool(listed.value)
    if has_entries and listed.flow_style:
        end = listed.value[-1].end_mark.index
        one_liners = [_dumped(YAML(typ="safe").load(entry)) if "\n" in entry else entry for entry in entries]
        return text[:end] + "".join(f",{newline}  {entry}" for entry in one_liners) + text[end:]

    lines = text.splitlines(keepends=True)
    later_keys = [later for later, _ in sections[place + 1 :]]
    after = later_keys[0].start_mark.line if later_keys else len(lines)
    while lines[after - 1].startswith("#") or not lines[after - 1].strip():  # those belong to what follows
        after -= 1
    indent = " " * (listed.start_mark.column if has_entries else key.start_mark.column + 2)
    for entry in reversed(entries):
        gap = newline if "\n" in entry else ""
        indented = entry.replace("\n", f"{newline}{indent}  ")
        lines.insert(after, f"{gap}{indent}- {indented}{newline}")
    if not has_entries:
        first = key.start_mark.line
        lines[first] = re.sub(r":[ \t]*(\[ *\]|null|~)", ":", lines[first], count=1)
    return "".join(lines)
