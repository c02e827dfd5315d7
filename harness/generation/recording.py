"""A recording from any engine as the candidate: text or token ids, perhaps with log-probabilities or logits.

Engines leave echoed prompts and padding in it, which are taken out.
"""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from pathlib import Path

import msgspec
import numpy as np

from ..core import dtypes
from ..core.errors import UsageError, unknown
from ..core.tensor import Array
from ..inputs.files.loading import load
from .checkpoint import ModelKind
from .prompts import Prompt, entries
from .reference import Reference
from .rules import Encoded, Rules
from .spelling import Speller
from .steps import Candidate, TokenStep, Transcript

_LIMITS = {
    "text": "text shows neither the engine's tokens nor its logits: a fault that changes no word stays unseen",
    "token_ids": "token ids show no logits: a fault that changes no token stays unseen, and any cause is an inference",
    "logprobs": "log-probabilities count as raw, before any penalty or temperature, and cannot show the module",
    "logits": "logits count as raw, before any penalty or temperature, and cannot show the module",
}
"""What each kind of record cannot show."""
_MISCOUNT = 2
"""The guess at a text's tokens may fall short by this many."""
_PADDED_VOCABULARY = 256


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


def _records(path: Path) -> Iterator[tuple[str, Record]]:
    """Each record, after its place in the file."""
    for where, entry in entries(path, ("text", "token_ids")):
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


def resolution_of(values: Array) -> float:
    """Half a unit of the last decimal, if all the values were cut to a few decimals."""
    finite = values[np.isfinite(values)].astype(np.float64)
    for decimals in range(2, 8) if finite.size else ():
        if np.array_equal(finite.round(decimals), finite):
            return 0.5 * 10.0**-decimals
    return 0.0


def _unpadded(ids: list[int], expected: list[int], pad: int | None) -> list[int]:
    """The expected ids, if these are those with padding on one side; otherwise these."""
    padding = [pad] * (len(ids) - len(expected))
    return expected if ids in ([*padding, *expected], [*expected, *padding]) else ids


def _echoed(tokens: Sequence[int], start: Sequence[int], pads: Collection[int | None]) -> int:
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


def _bare(text: str, starts: Sequence[str], specials: Collection[str]) -> tuple[str, str]:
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


@dataclass(frozen=True)
class _Generated:
    """What the engine generated for one prompt, without the echo and the padding."""

    tokens: list[int]
    length_with_padding: int
    text: str | None = None
    """The recorded text, if the tokens are only a guess at its tokens."""
    has_end_token: bool = False


def _logprobs_at(record: Record, number: int, token: int) -> dict[int, float]:
    known = dict(record.top_logprobs[number]) if record.top_logprobs else {}
    if record.logprobs:
        known[token] = record.logprobs[number]
    return {other: logprob for other, logprob in known.items() if other == token or logprob != -math.inf}


def _has_stopped(record: Record, generated: _Generated, length: int, limit: int) -> bool:
    """Whether the engine ended by itself, and not at its limit."""
    if record.finish_reason:
        return is_a_stop(record.finish_reason)
    miscount = 0 if generated.text is None else _MISCOUNT
    return generated.has_end_token or length == 0 or length + miscount < limit


class RecordedSteps(Candidate):
    def __init__(
        self, path: Path, prompts: Sequence[Prompt], reference: Reference, dtype: str, rules: Rules | None
    ) -> None:
        self.path = path
        self.prompts = prompts
        self.reference = reference
        self.label = path.name
        self.dtype = dtype
        self.rules = rules
        count = sum(1 for _ in _records(path))
        if count != len(prompts):
            raise UsageError(f"{path} has {count} entries, for {len(prompts)} prompts; blank lines do not count")
        self.files = []
        self._longest = 1
        notes = {}
        for (where, record), prompt in zip(_records(path), prompts):
            if record.prompt is not None and record.prompt != (prompt.text or prompt.image or prompt.audio):
                raise UsageError(f"{where} is for another prompt than {prompt.where}")
            encoded = reference.encode(prompt, 1)
            self._longest = max(self._longest, len(self._generated(where, record, prompt, encoded).tokens))
            self.files += [path.parent / one for one in (record.logits, record.pixel_values) if isinstance(one, str)]
            notes[record.kind] = _LIMITS[record.kind]
            if record.text is not None and record.token_ids is not None:
                notes[record.kind] += "; the text beside the ids is not judged"
        self.notes = list(notes.values())
        self._limit_is_a_guess = False
        self._unread = _records(path)

    def longest(self) -> int:
        """The length of the longest entry, which stands in for the engine's limit where the user gives none."""
        self.notes = [*self.notes, "without --max-new-tokens, the longest entry counts as the engine's limit"]
        self._limit_is_a_guess = True
        return self._longest

    def _generated(self, where: str, record: Record, prompt: Prompt, encoded: Encoded) -> _Generated:
        if record.token_ids is None:
            return self._from_text(record.text or "", prompt, encoded)
        self.reference.checkpoint.check_tokens(chain(record.token_ids, *(record.top_logprobs or ())), where)
        return self._from_ids(record.token_ids, record, encoded)

    def _from_text(self, recorded: str, prompt: Prompt, encoded: Encoded) -> _Generated:
        tokenizer = self.reference.checkpoint.tokenizer
        echoes = [] if encoded.source else [prompt.text]
        echoes += [self.reference.text(encoded.start, special) for special in (True, False)]
        specials = {tokenizer.pad_token, tokenizer.bos_token, tokenizer.eos_token} - {None, ""}
        text, ending = _bare(recorded, echoes, specials)
        tokens = self.reference.tokens(text)
        has_end_token = bool(tokenizer.eos_token) and tokenizer.eos_token in ending
        return _Generated(tokens, len(tokens), text, has_end_token)

    def _whisper_start(self, record: Record, encoded: Encoded) -> list[int] | None:
        """The start that an engine left before its generated tokens, if it left one."""
        written, first = record.prompt_token_ids or record.token_ids, encoded.start[0]
        if self.reference.kind is not ModelKind.WHISPER or not written or written[0] != first:
            return None
        last = self.reference.checkpoint.generation_config.no_timestamps_token_id
        return list(takewhile(lambda token: first <= token <= last, written)) or None

    def _from_ids(self, tokens: list[int], record: Record, encoded: Encoded) -> _Generated:
        ends = self.reference.rules.end_tokens
        pads = {self.reference.checkpoint.tokenizer.pad_token_id, *ends}
        start = encoded.start if encoded.source else record.prompt_token_ids or encoded.start
        start = self._whisper_start(record, encoded) or start
        has_a_score_for_each = len(record.logprobs or record.top_logprobs or ()) == len(tokens)
        if len(start) > 1 or not has_a_score_for_each:
            tokens = tokens[_echoed(tokens, start, pads) :]
        for index, token in enumerate(tokens):
            if token in ends and pads.issuperset(tokens[index:]):
                return _Generated(tokens[: index + 1], len(tokens))
        return _Generated(tokens, len(tokens))

    def _tensor(self, where: str, name: str) -> Array:
        tensors = load(str(self.path.parent / name))
        if len(tensors) != 1:
            raise UsageError(f"{where}: {name} holds {len(tensors)} tensors, and one is needed")
        return next(iter(tensors.values()))

    def _logits(self, where: str, given: str | list[list[float]]) -> Array:
        tensor = self._tensor(where, given) if isinstance(given, str) else given
        try:
            logits = np.reshape(tensor, (-1, np.shape(tensor)[-1]))
        except (ValueError, IndexError):
            raise UsageError(f"{where}: the logits are not one row for each token") from None
        vocabulary = self.reference.checkpoint.vocabulary
        return logits[:, :vocabulary] if logits.shape[1] < vocabulary + _PADDED_VOCABULARY else logits

    def _steps(self, where: str, record: Record, tokens: Sequence[int], with_padding: int) -> Iterator[TokenStep]:
        logits = None if record.logits is None else self._logits(where, record.logits)
        for name, rows in (("logits", logits), ("logprobs", record.logprobs), ("top_logprobs", record.top_logprobs)):
            if rows is not None and len(rows) not in (with_padding, len(tokens)):
                raise UsageError(f"{where} has {len(rows)} {name} for {with_padding} generated tokens")
        values = [*(record.logprobs or ()), *(value for top in record.top_logprobs or () for value in top.values())]
        resolution = resolution_of(np.array(values) if logits is None else logits[:1])
        for number, token in enumerate(tokens):
            row = None if logits is None else dtypes.widen(logits[number])
            yield TokenStep(token, row, _logprobs_at(record, number, token), resolution)

    def _inputs(self, where: str, record: Record, encoded: Encoded) -> dict[str, Array]:
        inputs = {"pixel_values": self._tensor(where, record.pixel_values)} if record.pixel_values else {}
        if record.prompt_token_ids and "input_ids" in encoded.inputs:
            tokenizer = self.reference.checkpoint.tokenizer
            pad = tokenizer.pad_token_id
            # An end token at the start is a start token where the tokenizer has one token for both.
            if pad is None and tokenizer.eos_token_id != tokenizer.bos_token_id:
                pad = tokenizer.eos_token_id
            reference_ids = encoded.inputs["input_ids"][0].tolist()
            inputs["input_ids"] = np.array([_unpadded(record.prompt_token_ids, reference_ids, pad)])
        return inputs

    def transcript(self, index: int, encoded: Encoded, limit: int) -> Transcript:
        where, record = next(self._unread)
        generated = self._generated(where, record, self.prompts[index], encoded)
        tokens, most = generated.tokens, limit
        if generated.text is not None:
            if self._limit_is_a_guess:  # and a text may have taken more tokens than the tokenizer needs for it
                room = self.reference.checkpoint.positions - len(encoded.start)
                most = max(min(3 * limit, room), limit)
            tokens = Speller(self.reference, generated.text, encoded, limit).tokens(most)
        steps: Iterator[TokenStep] = islice(self._steps(where, record, tokens, generated.length_with_padding), most)
        ends = self.reference.rules.end_tokens
        lacks_its_end = bool(ends) and not (tokens and tokens[-1] in ends)
        if lacks_its_end and len(tokens) <= most and _has_stopped(record, generated, len(tokens), limit):
            steps = chain(steps, [TokenStep(ends[0], implied=True)])
        return Transcript(
            steps, self._inputs(where, record, encoded), whisper_start=self._whisper_start(record, encoded)
        )
