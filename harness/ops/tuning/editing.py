"""Adds overrides to the text of a tolerances.yaml, and leaves every other character as it is."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from ...config.editing import with_entries
from ...config.tolerances import Entry


def _scalar(text: str) -> str:
    return text if re.fullmatch(r"[a-z]\w*", text) and text not in ("true", "false", "null") else json.dumps(text)


def _terms(entry: Entry) -> list[str]:
    return ["steps"] if entry.in_steps else list(entry.values)


def _flow(entry: Entry) -> str:
    fields = {"op": _scalar(entry.op[0]), "backend": _scalar(entry.backend[0]), "dtype": entry.dtype[0]}
    for term, value in zip(_terms(entry), entry.values.values()):
        fields[term] = f"{value:.1e}"
    fields["reason"] = _scalar(entry.reason)
    return "{" + ", ".join(f"{key}: {value}" for key, value in fields.items()) + "}"


def _without_earlier_proposal(text: str, entry: Entry) -> str:
    """Drops the line that an earlier tuning wrote for the same check and terms, unless someone has added to it."""
    start = re.escape(_flow(entry).partition(f", {_terms(entry)[0]}: ")[0])
    terms = "".join(rf", {term}: [\d.e+-]+" for term in _terms(entry))
    return re.sub(
        rf'^ *- {start}{terms}, reason: "(LOOSER: )?measured on [^"\n]*"\}}(\r?\n|\Z)', "", text, flags=re.MULTILINE
    )


def with_overrides(text: str, entries: Sequence[Entry]) -> str:
    """The entries go last, where they win."""
    for entry in entries:
        text = _without_earlier_proposal(text, entry)
    return with_entries(text, "overrides", [_flow(entry) for entry in entries])
