"""Which tokens an engine took to write a text.

The tokenizer's own answer is often not the engine's: a model writes two newlines as two tokens, and a text hides
special tokens. So the reference chooses, at each step, its best token among those that spell the text.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

import numpy as np

from ..core.tensor import Array
from .reference import Reference
from .rules import Encoded

_LIKELY = 32
_PART = "\ufffd"
"""How the first bytes of a character are decoded."""


class Speller:
    def __init__(self, reference: Reference, text: str, encoded: Encoded, limit: int) -> None:
        self.reference, self.encoded, self.limit = reference, encoded, limit
        self.tokenizer = tokenizer = reference.checkpoint.tokenizer
        keeps_first_space = reference.text(reference.tokens("a b")[1:]).startswith(" ")
        self.text = text = text if keeps_first_space else text.lstrip(" ")
        # Decoding may have taken out the spaces before punctuation.
        self.is_tidied = tokenizer.clean_up_tokenization_spaces and tokenizer.clean_up_tokenization(text) == text
        self.scorer = reference.rules.scorer(encoded, limit)
        self.shows_specials = any(token in text for token in tokenizer.all_special_tokens)
        self.usual = reference.tokens(text)
        self.borders = {self._spelt(self.usual[:count]): count for count in reversed(range(len(self.usual)))}
        self._probe = reference.copy("float32")

    def _spelt(self, tokens: Sequence[int]) -> str:
        spelt = self.reference.text(tokens, self.shows_specials)
        spelt = self.tokenizer.clean_up_tokenization(spelt) if self.is_tidied else spelt
        return spelt if self.text[:1].isspace() else spelt.lstrip()

    def _reach(self, tokens: Sequence[int]) -> int:
        """How much of the text they spell, if the last one adds to that; otherwise 0."""
        spelt = self._spelt(tokens)
        return len(spelt) * (self.text.startswith(spelt) and spelt != self._spelt(tokens[:-1]))

    def _splits_a_word(self, reach: int) -> bool:
        return reach < len(self.text) and self.text[reach - 1 : reach + 1].isalnum()

    def _goes_on(self, tokens: Sequence[int]) -> bool:
        """Whether the reference's choice after these spells more of the text."""
        prefix = [*self.encoded.start, *tokens]
        self._probe.begin(self.encoded)
        return bool(self._reach([*tokens, int(self.scorer(prefix, self._probe.advance(prefix)[0]).argmax())]))

    def _leaves_no_trace(self, tokens: Sequence[int], before: str) -> bool:
        """A special token, white space that was stripped, or a part of the next character."""
        if tokens[-1] in self.reference.rules.end_tokens:
            return before.rstrip() == self.text.rstrip()
        spelt = self._spelt(tokens)
        if self.is_tidied and spelt == f"{before} " and self.text.startswith((*".,?!'",), len(before)):
            return True
        whole = spelt.rstrip(_PART)
        is_part = whole != spelt and self.text.startswith(whole) and not self.text[len(whole) :][:1].isascii()
        return spelt == before or is_part or (spelt.startswith(self.text) and spelt.rstrip() == self.text.rstrip())

    def _next(self, tokens: list[int], logits: Array) -> int | None:
        scores, before = self.scorer([*self.encoded.start, *tokens], logits), self._spelt(tokens)
        usual = self.usual[self.borders[before] :][:1] if before in self.borders else []
        # The engine may lack the reference's settings, so the raw logits count too.
        for best in dict.fromkeys((int(scores.argmax()), int(logits.argmax()))):
            if reach := self._reach([*tokens, best]):
                if usual in ([], [best]) or not self._splits_a_word(reach) or self._goes_on([*tokens, best]):
                    return best
            elif self._leaves_no_trace([*tokens, best], before):
                return best
        if before.startswith(self.text):
            return None
        order = np.argsort(-np.maximum(logits, scores)).tolist()
        for token in chain(order[:_LIKELY], usual, order[_LIKELY:]):
            reach = self._reach([*tokens, token])
            if [token] == usual or (reach and not (usual and self._splits_a_word(reach))):
                return int(token)
        return next(iter(self.reference.tokens(self.text[len(before.rstrip(_PART)) :])), None)

    def tokens(self, most: int) -> list[int]:
        """Up to `most` for the text itself, and up to the limit with what leaves no trace after it."""
        decoder, tokens, unfed = self.reference.own, list[int](), list(self.encoded.start)
        decoder.begin(self.encoded)
        while len(tokens) < (self.limit if self._spelt(tokens).startswith(self.text) else most):
            if (token := self._next(tokens, decoder.advance(unfed)[0])) is None:
                break
            tokens, unfed = [*tokens, token], [token]
            if token in self.reference.rules.end_tokens:
                break
        return tokens
