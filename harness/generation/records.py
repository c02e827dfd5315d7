"""The file of a recording: its entries, without the echoed prompts and the padding that engines leave in them."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path

import msgspec
import numpy as np

from ..core.errors import UsageError, unknown
from ..core.tensor import Array
from . import prompts

LIMITS = {
    "text": "text shows neither the engine's tokens nor its logits: a fault that changes no word stays unseen",
    "token_ids": "token ids show no logits: a fault that changes no token stays unseen, and any cause is an inference",
    "logprobs": "log-probabilities count as raw, before any penalty or temperature, and cannot show the module",
    "logits": "logits count as raw, before any penalty or temperature, and cannot show the module",
}
"""What each kind of record cannot show."""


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


def _refuse_misspelt_keys(entry: Mapping[str, object], where: str) -> None:
    """Other keys are the engine's own business, but a misspelt one would leave its scores unjudged."""
    keys = Record.__struct_fields__
    for key in entry.keys() - keys:
        if any(near not in entry for near in difflib.get_close_matches(key, keys, cutoff=0.8)):
            raise unknown("key", key, keys, where)


def read(path: Path) -> Iterator[tuple[str, Record]]:
    """Each record, after its place in the file."""
    for where, entry in prompts.entries(path, ("text", "token_ids")):
        if isinstance(entry, dict):
            _refuse_misspelt_keys(entry, where)
        try:
            record = Record(entry) if isinstance(entry, str) else msgspec.convert(entry, Record, str_keys=True)
            (record.text or "").encode()  # JSON can spell half a character
        except (msgspec.ValidationError, UnicodeError) as error:
            raise UsageError(f"{where}: {error}") from None
        if record.token_ids is None and record.text is None:
            raise UsageError(f'{where} needs "token_ids" or "text"')
        if record.token_ids is None and record.kind != "text":
            raise UsageError(f'{where} needs "token_ids" for its scores')
        yield where, record


def is_a_stop(finish_reason: str) -> bool:
    """Whether the engine ended by itself, and not at its limit."""
    return finish_reason.lower() not in ("length", "max_tokens", "max_length")


def resolution(values: Array) -> float:
    """Half a unit of the last decimal, if all the values were cut to a few decimals."""
    finite = values[np.isfinite(values)].astype(np.float64)
    for decimals in range(2, 8) if finite.size else ():
        if np.array_equal(finite.round(decimals), finite):
            return 0.5 * 10.0**-decimals
    return 0.0


def unpadded(ids: list[int], expected: list[int], pad: int | None) -> list[int]:
    """The expected ids, if these are those with padding on one side; otherwise these."""
    padding = [pad] * (len(ids) - len(expected))
    return expected if ids in ([*padding, *expected], [*expected, *padding]) else ids


def echoed(tokens: Sequence[int], start: Sequence[int], pads: Collection[int | None]) -> int:
    """How many of the tokens are the start, with any padding before it."""
    most_padding = len(list(takewhile(lambda token: token in pads, tokens)))
    for padding in range(most_padding + 1):
        end = padding + len(start)
        if list(tokens[padding:end]) == list(start):
            return end
    return 0


def _without_leading(text: str, specials: Collection[str]) -> str:
    either = "|".join(map(re.escape, specials))
    return re.sub(rf"\A(?:{either})+", "", text) if specials else text


def bare(text: str, starts: Sequence[str], specials: Collection[str]) -> tuple[str, str]:
    """The text without special tokens at its ends and without an echoed start; and the tokens that ended it."""
    text = _without_leading(text, specials)
    for start in (_without_leading(start, specials) for start in starts):
        if start and text.startswith(start):
            text = text.removeprefix(start)
            break
    end = len(text)
    while last := next((special for special in specials if text.endswith(special, 0, end)), ""):
        end -= len(last)
    return text[:end], text[end:]
