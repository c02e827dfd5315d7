"""A recording from any engine as the candidate: text or token ids, perhaps with log-probabilities or logits."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from ..core import dtypes
from ..core.errors import UsageError
from ..core.tensor import Array
from ..tensors.loading import load
from . import records
from .prompts import Prompt
from .records import Record
from .reference import Reference
from .rules import Encoded, Rules
from .spelling import Speller
from .steps import Candidate, Step, Transcript

_MISCOUNT = 2
"""By how many tokens the guess at a text's may fall short."""
_PADDED_VOCABULARY = 256
_LIMITS = {
    "text": "text shows neither the engine's tokens nor its logits: a fault that changes no word stays unseen",
    "token_ids": "token ids show no logits: a fault that changes no token stays unseen, and any cause is an inference",
    "logprobs": "log-probabilities count as raw, before any penalty or temperature, and cannot show the module",
    "logits": "logits count as raw, before any penalty or temperature, and cannot show the module",
}


@dataclass(frozen=True)
class _Generated:
    tokens: list[int]
    with_padding: int
    text: str | None = None
    """If the tokens are only this text's."""
    says_end: bool = False


def _resolution(values: Array) -> float:
    """Half a unit of the last decimal, if all were cut to a few."""
    finite = values[np.isfinite(values)].astype(np.float64)
    return next((0.5 * 10.0**-n for n in range(2, 8) if finite.size and np.array_equal(finite.round(n), finite)), 0.0)


class Recording(Candidate):
    def __init__(
        self, path: Path, asked: Sequence[Prompt], reference: Reference, dtype: str, rules: Rules | None
    ) -> None:
        self.path, self.asked, self.reference = path, asked, reference
        self.label, self.dtype, self.rules = path.name, dtype, rules
        if (count := sum(1 for _ in records.read(path))) != len(asked):
            raise UsageError(f"{path} has {count} entries, for {len(asked)} prompts; blank lines do not count")
        self.files, self._longest, notes = [], 1, {}
        for (where, record), prompt in zip(records.read(path), asked):
            if record.prompt is not None and record.prompt != (prompt.text or prompt.image):
                raise UsageError(f"{where} is for another prompt than {prompt.where}")
            encoded = reference.checkpoint.encode(prompt, reference.rules, 1)
            self._longest = max(self._longest, len(self._generated(where, record, prompt, encoded).tokens))
            self.files += [path.parent / one for one in (record.logits, record.pixel_values) if isinstance(one, str)]
            both = record.text is not None and record.token_ids is not None
            notes[record.kind] = _LIMITS[record.kind] + "; the text beside the ids is not judged" * both
        self.notes = list(notes.values())
        self._limit_is_a_guess = False
        self._unread = records.read(path)

    def longest(self) -> int:
        """Stands in for the engine's limit where the user gives none."""
        self.notes = [*self.notes, "without --max-new-tokens, the longest entry counts as the engine's limit"]
        self._limit_is_a_guess = True
        return self._longest

    def _generated(self, where: str, record: Record, prompt: Prompt, encoded: Encoded) -> _Generated:
        reference, checkpoint = self.reference, self.reference.checkpoint
        tokenizer, ends = checkpoint.tokenizer, reference.rules.end_tokens
        pads = {tokenizer.pad_token_id, *ends}
        if record.token_ids is None:
            starts = [] if encoded.source else [prompt.text]
            starts += [reference.text(encoded.start, special) for special in (True, False)]
            specials = {tokenizer.pad_token, tokenizer.bos_token, tokenizer.eos_token} - {None, ""}
            text, ending = records.bare(record.text or "", starts, specials)
            tokens = reference.tokens(text)
            return _Generated(tokens, len(tokens), text, bool(tokenizer.eos_token) and tokenizer.eos_token in ending)
        tokens = record.token_ids
        for token in {*tokens, *(token for top in record.top_logprobs or () for token in top)}:
            if not 0 <= token < checkpoint.vocabulary:
                raise UsageError(f"the vocabularies differ: {where} has the token {token}, of {checkpoint.vocabulary}")
        start = encoded.start if encoded.source else record.prompt_token_ids or encoded.start
        if len(start) > 1 or len(record.logprobs or record.top_logprobs or ()) != len(tokens):
            tokens = tokens[records.echoed(tokens, start, pads) :]
        end = next((i + 1 for i, token in enumerate(tokens) if token in ends and {*tokens[i:]} <= pads), None)
        return _Generated(tokens[:end], len(tokens))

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

    def _steps(self, where: str, record: Record, tokens: Sequence[int], with_padding: int) -> Iterator[Step]:
        logits = None if record.logits is None else self._logits(where, record.logits)
        for name, rows in (("logits", logits), ("logprobs", record.logprobs), ("top_logprobs", record.top_logprobs)):
            if rows is not None and len(rows) not in (with_padding, len(tokens)):
                raise UsageError(f"{where} has {len(rows)} {name} for {with_padding} generated tokens")
        values = [*(record.logprobs or ()), *(value for top in record.top_logprobs or () for value in top.values())]
        resolution = _resolution(np.array(values) if logits is None else logits[:1])
        for number, token in enumerate(tokens):
            known = dict(record.top_logprobs[number]) if record.top_logprobs else {}
            known |= {token: record.logprobs[number]} if record.logprobs else {}
            known = {key: value for key, value in known.items() if key == token or value != -math.inf}
            yield Step(token, None if logits is None else dtypes.widen(logits[number]), known, resolution)

    def _inputs(self, where: str, record: Record, encoded: Encoded) -> dict[str, Array]:
        inputs = {"pixel_values": self._tensor(where, record.pixel_values)} if record.pixel_values else {}
        if record.prompt_token_ids and "input_ids" in encoded.inputs:
            ids, ours = record.prompt_token_ids, encoded.inputs["input_ids"][0].tolist()
            tokenizer = self.reference.checkpoint.tokenizer
            # An end token at the start is a start token where the tokenizer has one token for both.
            stand_in = None if tokenizer.eos_token_id == tokenizer.bos_token_id else tokenizer.eos_token_id
            pad = stand_in if tokenizer.pad_token_id is None else tokenizer.pad_token_id
            inputs["input_ids"] = np.array([records.unpadded(ids, ours, pad)])
        return inputs

    def transcript(self, index: int, encoded: Encoded, limit: int) -> Transcript:
        (where, record), ends = next(self._unread), self.reference.rules.end_tokens
        made = self._generated(where, record, self.asked[index], encoded)
        tokens, most = made.tokens, limit
        if made.text is not None:
            if self._limit_is_a_guess:  # and a text may have taken more tokens than the tokenizer needs for it
                most = max(min(3 * limit, self.reference.checkpoint.positions - len(encoded.start)), limit)
            tokens = Speller(self.reference, made.text, encoded, limit).tokens(most)
        if record.finish_reason:
            stopped = record.finish_reason.lower() not in ("length", "max_tokens", "max_length")
        else:
            stopped = made.says_end or not tokens or len(tokens) + _MISCOUNT * (made.text is not None) < limit
        steps = islice(self._steps(where, record, tokens, made.with_padding), most)
        unsaid = stopped and ends and not {*tokens[-1:]} & {*ends} and len(tokens) <= most
        ending = [Step(ends[0], implied=True)] if unsaid else []
        return Transcript(chain(steps, ending), self._inputs(where, record, encoded))
