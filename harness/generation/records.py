"""The file of a recording: its entries, without the echoed prompts and the padding that engines leave in them."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import dropwhile
from pathlib import Path

import msgspec

from ..core.errors import UsageError, unknown
from . import prompts


class Record(msgspec.Struct):
    text: str | None = None
    token_ids: list[int] | None = None
    logprobs: list[float] | None = None
    top_logprobs: list[dict[int, float]] | None = None
    logits: str | list[list[float]] | None = None
    prompt: str | None = None
    prompt_token_ids: list[int] | None = None
    pixel_values: str | None = None
    finish_reason: str | None = None

    @property
    def kind(self) -> str:
        if self.logits or self.logprobs or self.top_logprobs:
            return "logits" if self.logits else "logprobs"
        return "text" if self.token_ids is None else "token_ids"


def read(path: Path) -> Iterator[tuple[str, Record]]:
    keys = Record.__struct_fields__
    for where, entry in prompts.entries(path, ("text", "token_ids")):
        for key in entry.keys() - keys if isinstance(entry, dict) else ():
            # Other keys are the engine's own business, but a misspelt one would leave its scores unjudged.
            if {*difflib.get_close_matches(key, keys, cutoff=0.8)} - entry.keys():
                raise unknown("key", key, keys, where)
        try:
            record = Record(entry) if isinstance(entry, str) else msgspec.convert(entry, Record, str_keys=True)
            (record.text or "").encode()
        except (msgspec.ValidationError, UnicodeError) as error:
            raise UsageError(f"{where}: {error}") from None
        if record.token_ids is None and (record.text is None or record.kind != "text"):
            raise UsageError(f'{where} needs "token_ids" ' + ('or "text"' if record.text is None else "for its scores"))
        yield where, record


def unpadded(ids: list[int], like: list[int], pad: int | None) -> list[int]:
    """`like`, if the ids are that with padding on one side."""
    extra = [pad] * (len(ids) - len(like))
    return like if ids in ([*extra, *like], [*like, *extra]) else ids


def echoed(tokens: Sequence[int], start: Sequence[int], pads: Collection[int | None]) -> int:
    """How many of the tokens are the start, with any padding before it."""
    padding = len(tokens) - len(list(dropwhile(lambda token: token in pads, tokens)))
    return next((n + len(start) for n in range(padding + 1) if [*tokens[n : n + len(start)]] == [*start]), 0)


def bare(text: str, starts: Sequence[str], specials: Collection[str]) -> tuple[str, str]:
    """The text without special tokens at its ends and without an echoed start; and the tokens that ended it."""
    either = "|".join(map(re.escape, specials)) or "(?!)"
    text = re.sub(rf"\A(?:{either})+", "", text)
    for start in (re.sub(rf"\A(?:{either})+", "", start) for start in starts):
        if start and text.startswith(start):
            text = text.removeprefix(start)
            break
    end = len(text)
    while last := next((special for special in specials if text.endswith(special, 0, end)), ""):
        end -= len(last)
    return text[:end], text[end:]
