"""A recording from any engine as the candidate: text or token ids, perhaps with log-probabilities or logits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np

from .. import dtypes
from ..errors import UsageError
from ..tensors.loading import load
from ..worker.wire import Array
from . import prompts
from .prompts import Prompt
from .reference import Reference
from .rules import Encoded, Rules
from .steps import Candidate, Step, Transcript

_MISCOUNT = 2
"""By how many tokens a text's own tokenization may be shorter than the engine's."""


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


def _records(path: Path) -> Iterator[tuple[str, Record]]:
    for where, entry in prompts.entries(path, ("text", "token_ids")):
        try:
            record = Record(entry) if isinstance(entry, str) else msgspec.convert(entry, Record, str_keys=True)
            (record.text or "").encode()
        except (msgspec.ValidationError, UnicodeError) as error:
            raise UsageError(f"{where}: {error}") from None
        if record.token_ids is None and (
            record.text is None or record.logprobs or record.top_logprobs or record.logits
        ):
            raise UsageError(
                f'{where} needs "token_ids"' + (' or "text"' if record.text is None else " beside its scores")
            )
        yield where, record


def _resolution(values: Array) -> float:
    """Half a unit of the last decimal, if all were cut to a few."""
    finite = values[np.isfinite(values)].astype(np.float64)
    return next((0.5 * 10.0**-n for n in range(2, 8) if np.array_equal(finite.round(n), finite)), 0.0)


class Recording(Candidate):
    def __init__(
        self, path: Path, asked: Sequence[Prompt], reference: Reference, dtype: str, rules: Rules | None
    ) -> None:
        self.path, self.asked, self.reference = path, asked, reference
        self.label, self.dtype, self.rules = path.name, dtype, rules
        self.lengths: list[int] = []
        self.files = []
        kinds = set()
        for (where, record), prompt in zip(self._counted(), asked):
            if record.prompt is not None and record.prompt != (prompt.text or prompt.image):
                raise UsageError(f"{where} is for another prompt than {prompt.where}")
            self.lengths.append(len(self._tokens(where, record, prompt)[0]))
            self.files += [path.parent / one for one in (record.logits, record.pixel_values) if isinstance(one, str)]
            scores = record.logprobs or record.top_logprobs
            kinds.add(
                "logits" if record.logits else "logprobs" if scores else "text" if record.token_ids is None else "ids"
            )
        self.notes = [_LIMITS[kind] for kind in _LIMITS if kind in kinds]
        self._unread = _records(path)

    def longest(self) -> int:
        """Stands in for the engine's limit where the user gives none."""
        self.notes = [*self.notes, "without --max-new-tokens, the longest entry counts as the engine's limit"]
        return max(*self.lengths, 1)

    def _counted(self) -> Iterator[tuple[str, Record]]:
        count = sum(1 for _ in _records(self.path))
        if count != len(self.asked):
            raise UsageError(
                f"{self.path} has {count} entries, for {len(self.asked)} prompts; blank lines do not count"
            )
        return _records(self.path)

    def _text(self, record: Record, prompt: Prompt) -> str:
        echoes = not self.reference.checkpoint.config.is_encoder_decoder
        return (record.text or "").removeprefix(prompt.text if echoes else "")

    def _tokens(self, where: str, record: Record, prompt: Prompt) -> tuple[list[int], int]:
        """The generated tokens, and how many came before them: engines often echo the prompt, and pad the end."""
        checkpoint, rules = self.reference.checkpoint, self.reference.rules
        if record.token_ids is None:
            return list(
                checkpoint.tokenizer(self._text(record, prompt), add_special_tokens=False, verbose=False)["input_ids"]
            ), 0
        tokens = record.token_ids
        for token in {*tokens, *(token for top in record.top_logprobs or () for token in top)}:
            if not 0 <= token < checkpoint.vocabulary:
                raise UsageError(f"the vocabularies differ: {where} has the token {token}, of {checkpoint.vocabulary}")
        start = list(checkpoint.encode(prompt, rules, 1).start)
        start = start if checkpoint.config.is_encoder_decoder else record.prompt_token_ids or start
        scored = len(record.logprobs or record.top_logprobs or ()) == len(tokens)
        echoed = len(start) if tokens[: len(start)] == start and (len(start) > 1 or not scored) else 0
        tokens, padding = tokens[echoed:], {checkpoint.tokenizer.pad_token_id, *rules.end_tokens}
        end = next(
            (i + 1 for i, token in enumerate(tokens) if token in rules.end_tokens and {*tokens[i:]} <= padding), None
        )
        return tokens[:end], echoed

    def _tensor(self, where: str, name: str) -> Array:
        tensors = load(str(self.path.parent / name))
        if len(tensors) != 1:
            raise UsageError(f"{where}: {name} holds {len(tensors)} tensors, and one is needed")
        return next(iter(tensors.values()))

    def _guessed(self, text: str, encoded: Encoded, limit: int) -> tuple[list[int], str]:
        """The reference's own tokens as far as they spell the text, and the tokenizer's from there."""
        reference = self.reference
        ours = [step.token for step in reference.own.decode(encoded, reference.rules, limit)]
        whole = reference.text(ours, special=False)
        if text.strip() in (whole.strip(), reference.text(ours).strip()):
            return ours, whole
        text = text if text[:1].isspace() else whole[: len(whole) - len(whole.lstrip())] + text
        theirs = list(reference.checkpoint.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])
        borders = {reference.text(theirs[:count], special=False): count for count in reversed(range(len(theirs) + 1))}
        for count in reversed(range(len(ours) + (ours[-1] not in reference.rules.end_tokens))):
            if (spelt := reference.text(ours[:count], special=False)) in borders:
                return ours[:count] + theirs[borders[spelt] :], text
        return theirs, text

    def _steps(self, where: str, record: Record, tokens: Sequence[int], echoed: int) -> Iterator[Step]:
        vocabulary = self.reference.checkpoint.vocabulary
        logits = None
        if record.logits is not None:
            try:
                logits = (
                    self._tensor(where, record.logits) if isinstance(record.logits, str) else np.array(record.logits)
                )
                logits = logits.reshape(-1, logits.shape[-1])
            except (ValueError, IndexError):
                raise UsageError(f"{where}: the logits are not one row for each token") from None
        generated = len(record.token_ids or ()) - echoed
        for name, rows in (("logits", logits), ("logprobs", record.logprobs), ("top_logprobs", record.top_logprobs)):
            if rows is not None and len(rows) not in (generated, len(tokens)):
                raise UsageError(f"{where} has {len(rows)} {name} for {generated} generated tokens")
        values = [*(record.logprobs or ()), *(value for top in record.top_logprobs or () for value in top.values())]
        resolution = (
            _resolution(np.array(values) if logits is None else logits[0]) if values or logits is not None else 0.0
        )
        for number, token in enumerate(tokens):
            known = dict(record.top_logprobs[number]) if record.top_logprobs else {}
            known |= {token: record.logprobs[number]} if record.logprobs else {}
            # Engines pad the vocabulary to a round size.
            row = (
                None if logits is None else logits[number, : vocabulary if logits.shape[1] < vocabulary + 256 else None]
            )
            known = {key: value for key, value in known.items() if np.isfinite(value)}
            yield Step(token, None if row is None else dtypes.widen(row), known, resolution)

    def _stopped(self, index: int, record: Record, limit: int) -> bool:
        if record.finish_reason:
            return record.finish_reason.lower() not in ("length", "max_tokens", "max_length")
        return self.lengths[index] + (_MISCOUNT if record.token_ids is None else 0) < limit

    def transcript(self, index: int, encoded: Encoded, limit: int) -> Transcript:
        (where, record), ends = next(self._unread), self.reference.rules.end_tokens
        tokens, echoed = self._tokens(where, record, self.asked[index])
        text = None
        if record.token_ids is None:
            tokens, text = self._guessed(self._text(record, self.asked[index]), encoded, limit)
        unsaid = (
            bool(ends) and not {*tokens[-1:]} & {*ends} and len(tokens) < limit and self._stopped(index, record, limit)
        )

        def steps() -> Iterator[Step]:
            yield from (step for step, _ in zip(self._steps(where, record, tokens, echoed), range(limit)))
            yield from [Step(ends[0], implied=True)] if unsaid else []

        inputs = {"input_ids": np.array([record.prompt_token_ids])} if record.prompt_token_ids else {}
        inputs |= {"pixel_values": self._tensor(where, record.pixel_values)} if record.pixel_values else {}
        return Transcript(steps(), inputs, text)


_LIMITS = {
    "text": "text shows neither the engine's tokens nor its logits: a fault that changes no word stays unseen",
    "ids": "token ids show no logits: a fault that changes no token stays unseen, and any cause is an inference",
    "logprobs": "log-probabilities count as raw, before any penalty or temperature, and cannot show the module",
    "logits": "logits count as raw, before any penalty or temperature, and cannot show the module",
}
