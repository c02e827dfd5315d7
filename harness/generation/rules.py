"""Generation settings, and the scores that they make of raw logits. transformers' own processors do the work."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
import transformers as hf
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from ..core.errors import UsageError, unknown
from ..core.tensor import Array

Scorer = Callable[[Sequence[int], Array], Array]
"""A scorer takes the tokens so far and the raw logits. Greedy decoding takes the largest of its scores."""


@dataclass(frozen=True, eq=False)
class Encoded:
    """A prompt as the model takes it."""

    start: Sequence[int]
    """The decoder's first tokens."""
    source: Mapping[str, Array] = field(default_factory=dict)
    """The encoder's inputs."""
    images: Mapping[str, Array] = field(default_factory=dict)
    """What a model without an encoder takes beside the start: the pixels, and where they go."""

    @property
    def inputs(self) -> dict[str, Array]:
        return dict(self.source) or {"input_ids": np.array([self.start]), **self.images}


@dataclass(frozen=True)
class _Place:
    """What a processor must know of a prompt."""

    start: int
    limit: int
    ends: list[int]
    source: torch.Tensor | None


# In the order in which `generate` applies them.
_PROCESSORS: dict[str, Callable[[Any, _Place], hf.LogitsProcessor]] = {
    "sequence_bias": lambda value, at: hf.SequenceBiasLogitsProcessor(value),
    "encoder_repetition_penalty": lambda value, at: hf.EncoderRepetitionPenaltyLogitsProcessor(float(value), at.source),
    "repetition_penalty": lambda value, at: hf.RepetitionPenaltyLogitsProcessor(float(value)),
    "no_repeat_ngram_size": lambda value, at: hf.NoRepeatNGramLogitsProcessor(value),
    "encoder_no_repeat_ngram_size": lambda value, at: hf.EncoderNoRepeatNGramLogitsProcessor(value, at.source),
    "bad_words_ids": lambda value, at: hf.NoBadWordsLogitsProcessor(value, at.ends or None),
    "min_length": lambda value, at: hf.MinLengthLogitsProcessor(value, at.ends),
    "min_new_tokens": lambda value, at: hf.MinNewTokensLengthLogitsProcessor(at.start, value, at.ends),
    "forced_bos_token_id": lambda value, at: hf.ForcedBOSTokenLogitsProcessor(value),
    "forced_eos_token_id": lambda value, at: hf.ForcedEOSTokenLogitsProcessor(at.start + at.limit, value),
    "remove_invalid_values": lambda value, at: hf.InfNanRemoveLogitsProcessor(),
    "exponential_decay_length_penalty": lambda value, at: hf.ExponentialDecayLengthPenalty(value, at.ends, at.start),
    "suppress_tokens": lambda value, at: hf.SuppressTokensLogitsProcessor(value),
    "begin_suppress_tokens": lambda value, at: hf.SuppressTokensAtBeginLogitsProcessor(value, at.start),
}
END = "eos_token_id"
_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "typical_p")
NOT_APPLIED = ("do_sample", *_SAMPLING, "num_beams", "penalty_alpha", "guidance_scale", "stop_strings")
"""Greedy decoding of tokens cannot show what these do."""
START = "decoder_start_token_id"
LANGUAGE, TASK = "language", "task"
INVISIBLE_IN_STEPS = (*NOT_APPLIED, START, LANGUAGE, TASK)
"""No comparison of steps shows these, since both sides decode greedily from the reference's start."""
_KNOWN = (*_PROCESSORS, END, *INVISIBLE_IN_STEPS)
_WITHOUT_EFFECT = ("pad_token_id", "bos_token_id", "use_cache", "return_dict_in_generate", "output_scores")
_NEUTRAL: dict[str, Any] = {"top_k": 50, "min_p": 0, "penalty_alpha": 0, "do_sample": 0, "remove_invalid_values": 0}
_NEUTRAL |= dict.fromkeys(("min_length", "min_new_tokens", "no_repeat_ngram_size", "encoder_no_repeat_ngram_size"), 0)
_NEUTRAL |= dict.fromkeys(("repetition_penalty", "encoder_repetition_penalty", "num_beams", "guidance_scale"), 1)
_NEUTRAL |= dict.fromkeys(("temperature", "top_p", "typical_p"), 1)
_NEUTRAL[TASK] = "transcribe"


def parse(written: Sequence[str], flag: str) -> dict[str, Any]:
    """Reads settings of the form NAME=VALUE, whose value is JSON, or Python's True, False or None."""
    settings = {}
    for one in written:
        name, _, text = (part.strip() for part in one.partition("="))
        if name in ("max_new_tokens", "max_length"):
            raise UsageError(f"{flag} {name}: both sides get one limit; give it as --max-new-tokens")
        if name not in (*_KNOWN, *_WITHOUT_EFFECT):
            raise unknown("generation setting", name, _KNOWN, flag)
        if name in (LANGUAGE, TASK) and text.isalpha() and text not in ("None", "null"):
            text = json.dumps(text)
        try:
            settings[name] = json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
        except ValueError:
            raise UsageError(
                f"cannot read {flag} {one}; write it as repetition_penalty=1.2, with a JSON value"
            ) from None
    return settings


@dataclass(frozen=True)
class Rules:
    settings: Mapping[str, Any]
    """The settings that do something, by name."""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Rules:
        settings = {name: given.get(name) for name in _KNOWN}
        settings = {name: value for name, value in settings.items() if value not in (None, [], _NEUTRAL.get(name))}
        if not settings.get("do_sample") or settings.get("top_k") == 1:
            settings = {name: value for name, value in settings.items() if name not in ("do_sample", *_SAMPLING)}
        if isinstance(settings.get(END), int):
            settings[END] = [settings[END]]
        for name in ("suppress_tokens", "begin_suppress_tokens"):  # their order means nothing
            if isinstance(tokens := settings.get(name), list) and all(type(token) is int for token in tokens):
                settings[name] = sorted(tokens)
        if LANGUAGE in settings:  # German, de and <|de|> are one
            language = str(settings[LANGUAGE]).lower().strip("<|>")
            settings[LANGUAGE] = TO_LANGUAGE_CODE.get(language, language)
        if "min_new_tokens" in settings:
            settings.pop("min_length", None)
        return cls(settings)

    @property
    def end_tokens(self) -> list[int]:
        return list(self.settings.get(END, ()))

    def differences(self, other: Rules) -> list[str]:
        return [name for name in _KNOWN if self.settings.get(name) != other.settings.get(name)]

    def shown(self, name: str) -> str:
        text = json.dumps(self.settings[name], default=str) if name in self.settings else "not set"
        return text if len(text) <= 60 else f"{text[:57]}..."

    def _applies(self, name: str, place: _Place) -> bool:
        lacks_a_source = name.startswith("encoder_") and place.source is None
        lacks_an_end = name.startswith(("min_", "exponential_")) and not place.ends
        return name in self.settings and not lacks_a_source and not lacks_an_end

    def _processor(self, name: str, place: _Place) -> hf.LogitsProcessor:
        if name == "begin_suppress_tokens" and place.start == 1 and "forced_bos_token_id" in self.settings:
            place = replace(place, start=2)  # the text begins after the forced token
        return _PROCESSORS[name](self.settings[name], place)

    def scorer(self, encoded: Encoded, limit: int) -> Scorer:
        source_ids = encoded.inputs.get("input_ids")
        source = None if source_ids is None else torch.tensor(source_ids)
        place = _Place(len(encoded.start), limit, self.end_tokens, source)
        processors = [self._processor(name, place) for name in _PROCESSORS if self._applies(name, place)]

        def score(prefix: Sequence[int], logits: Array) -> Array:
            if not processors:
                return logits
            tokens, scores = torch.tensor([prefix]), torch.tensor(logits[None], dtype=torch.float32)
            for processor in processors:
                scores = processor(tokens, scores)
            return np.asarray(scores[0])

        return score

    def check(self, vocabulary: int, whose: str) -> None:
        """Tries each setting, so that a wrong value is refused before the models run."""
        for name, value in self.settings.items():
            try:
                ids = {END: value, START: [value]}.get(name, [])
                if not all(type(token) is int and 0 <= token < vocabulary for token in ids):
                    raise ValueError(f"a token id is a whole number below {vocabulary}")
                alone = Rules({END: self.end_tokens if name == END else [0], name: value})
                alone.scorer(Encoded([0]), 1)([0], np.zeros(vocabulary))
            except (ValueError, TypeError, IndexError, RuntimeError) as error:
                raise UsageError(f"{whose} has {name}={self.shown(name)}, which cannot be used: {error}") from None
