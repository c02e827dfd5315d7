"""Adds overrides to the text of a tolerances.yaml, and leaves every other character as it is."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, SequenceNode

from ..config.tolerances import Entry


def _scalar(text: str) -> str:
    return text if re.fullmatch(r"[a-z]\w*", text) and text not in ("true", "false", "null") else json.dumps(text)


def _terms(entry: Entry) -> list[str]:
    return ["steps"] if entry.in_steps else list(entry.values)


def _flow(entry: Entry) -> str:
    fields = {"op": _scalar(entry.op[0]), "backend": _scalar(entry.backend[0]), "dtype": entry.dtype[0]}
    fields |= dict(zip(_terms(entry), (f"{value:.1e}" for value in entry.values.values()))) | {
        "reason": _scalar(entry.reason)
    }
    return "{" + ", ".join(f"{key}: {value}" for key, value in fields.items()) + "}"


def _sections(text: str) -> list[tuple[Any, Any]]:
    root = YAML().compose(text)
    return root.value if isinstance(root, MappingNode) else []


def _without_earlier_proposal(text: str, entry: Entry) -> str:
    """Drops the line that an earlier tuning wrote for the same check and terms, unless someone has added to it."""
    start = re.escape(_flow(entry).partition(f", {_terms(entry)[0]}: ")[0])
    terms = "".join(rf", {term}: [\d.e+-]+" for term in _terms(entry))
    return re.sub(rf'^ *- {start}{terms}, reason: "measured on [^"\n]*"\}}\r?\n', "", text, flags=re.MULTILINE)


def with_overrides(text: str, entries: Sequence[Entry]) -> str:
    """The entries go last, where they win."""
    newline = "\r\n" if "\r\n" in text else "\n"
    text += newline if text.strip("\ufeff") and not text.endswith("\n") else ""
    for entry in entries:
        text = _without_earlier_proposal(text, entry)
    if "overrides" not in (key.value for key, _ in _sections(text)):
        text += f"overrides:{newline}"
    sections = _sections(text)
    place = next(index for index, (key, _) in enumerate(sections) if key.value == "overrides")
    key, listed = sections[place]
    is_list = isinstance(listed, SequenceNode)
    if is_list and listed.flow_style and listed.value:
        end = listed.value[-1].end_mark.index
        return text[:end] + "".join(f",{newline}  {_flow(entry)}" for entry in entries) + text[end:]
    lines = text.splitlines(keepends=True)
    after = sections[place + 1][0].start_mark.line if sections[place + 1 :] else len(lines)
    while lines[after - 1].startswith("#") or not lines[after - 1].strip():  # those belong to what follows
        after -= 1
    indent = listed.start_mark.column if is_list and listed.value else key.start_mark.column + 2
    lines.insert(after, "".join(f"{' ' * indent}- {_flow(entry)}{newline}" for entry in entries))
    if not (is_list and listed.value):
        first = key.start_mark.line
        lines[first] = re.sub(r":[ \t]*(\[ *\]|null|~)", ":", lines[first], count=1)
    return "".join(lines)
