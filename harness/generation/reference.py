"""The reference model, with its settings and its tokenizer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from transformers import PreTrainedModel

from . import encoding
from .checkpoint import Checkpoint, ModelKind
from .prompts import Prompt
from .rules import Encoded
from .torch_decoder import TorchDecoder

_LONGEST_CHARACTER = 4


class Reference:
    def __init__(self, checkpoint: Checkpoint, added: Mapping[str, Any]) -> None:
        self.checkpoint = checkpoint
        self.kind = checkpoint.kind  # it refuses a kind of model that cannot generate
        self.rules = checkpoint.rules(added)
        self.rules.check(checkpoint.vocabulary, "the reference")
        self._loaded: dict[tuple[str, str | None, str], PreTrainedModel] = {}
        self._whisper_starts: dict[str, list[int]] = {}

    @cached_property
    def in_float32(self) -> TorchDecoder:
        return self.copy("float32")

    def copy(self, dtype: str, attention: str | None = None, device: str = "cpu") -> TorchDecoder:
        """A decoder with a cache of its own. Those that are loaded alike share their weights."""
        key = (dtype, attention, device)
        if key not in self._loaded:
            self._loaded[key] = self.checkpoint.model(dtype, attention, is_reference=True)
        return TorchDecoder(self._loaded[key], device)

    def encode(self, prompt: Prompt, limit: int) -> Encoded:
        encoded = encoding.encode(self.checkpoint, prompt, self.rules, limit)
        if self.kind is not ModelKind.WHISPER:
            return encoded

        def likeliest(tokens: Sequence[int]) -> int:
            self.in_float32.begin(encoded)
            logits = self.in_float32.advance(encoded.start)[0]
            return tokens[int(np.argmax(logits[tokens]))]

        if prompt.where not in self._whisper_starts:
            start = encoding.whisper_start(self.checkpoint.generation_config, self.rules, likeliest)
            self._whisper_starts[prompt.where] = start
        return replace(encoded, start=self._whisper_starts[prompt.where])

    def tokens(self, text: str) -> list[int]:
        return list(self.checkpoint.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def text(self, tokens: Sequence[int], special: bool = True) -> str:
        tokenizer = self.checkpoint.tokenizer
        known = [token for token in tokens if token < self._tokenizer_size]
        return str(tokenizer.decode(known, skip_special_tokens=not special, clean_up_tokenization_spaces=False))

    @cached_property
    def _tokenizer_size(self) -> int:
        return len(self.checkpoint.tokenizer)

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        """What each token adds to the text. The last token of a character gets all of it."""
        pieces: list[str] = []
        context = done = 0  # a tokenizer may drop the first space, so each piece is decoded after the one before it
        for end in range(1, len(tokens) + 1):
            text = self.text(tokens[context:end])
            is_inside_a_character = text.endswith("\ufffd") and end < len(tokens) and end - done < _LONGEST_CHARACTER
            if is_inside_a_character:
                pieces.append("")
                continue
            pieces.append(text[len(self.text(tokens[context:done])) :])
            context, done = done, end
        return pieces
