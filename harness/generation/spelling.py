"""Which tokens an engine took to write a text.

The tokenizer's own answer is often not the engine's: a model writes two newlines as two tokens, and a text hides
special tokens. So the reference chooses, at each step, its best token among those that spell the text.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..core.tensor import Array
from .reference import Reference
from .rules import Encoded

_LIKELY = 32
_PART = "\ufffd"
"""How the first bytes of a character are decoded."""


class Speller:
    def __init__(self, reference: Reference, text: str, encoded: Encoded, limit: int) -> None:
        self.reference = reference
        self.encoded = encoded
        self.limit = limit
        self.tokenizer = tokenizer = reference.checkpoint.tokenizer
        keeps_first_space = reference.text(reference.tokens("a b")[1:]).startswith(" ")
        self.text = text = text if keeps_first_space else text.lstrip(" ")
        # Decoding may have taken out the spaces before punctuation.
        self.is_tidied = tokenizer.clean_up_tokenization_spaces and tokenizer.clean_up_tokenization(text) == text
        self.scorer = reference.rules.scorer(encoded, limit)
        self.shows_specials = any(token in text for token in tokenizer.all_special_tokens)
        usual = reference.tokens(text)
        self.usual_after = {self._spelt(usual[:count]): usual[count] for count in reversed(range(len(usual)))}
        """By a start of the text, the token with which the tokenizer itself goes on."""
        self._probe = reference.copy("float32")

    def _spelt(self, tokens: Sequence[int]) -> str:
        spelt = self.reference.text(tokens, self.shows_specials)
        spelt = self.tokenizer.clean_up_tokenization(spelt) if self.is_tidied else spelt
        return spelt if self.text[:1].isspace() else spelt.lstrip()

    def _reach(self, tokens: Sequence[int]) -> int:
        """How much of the text the tokens spell, or 0 if the last one adds nothing to that."""
        spelt = self._spelt(tokens)
        adds_to_it = self.text.startswith(spelt) and spelt != self._spelt(tokens[:-1])
        return len(spelt) if adds_to_it else 0

    def _splits_a_word(self, reach: int) -> bool:
        return reach < len(self.text) and self.text[reach - 1 : reach + 1].isalnum()

    def _goes_on(self, tokens: Sequence[int]) -> bool:
        """Whether the reference's choice after these spells more of the text."""
        prefix = [*self.encoded.start, *tokens]
        self._probe.begin(self.encoded)
        logits = self._probe.advance(prefix)[0]
        best = int(self.scorer(prefix, logits).argmax())
        return self._reach([*tokens, best]) > 0

    def _leaves_no_trace(self, tokens: Sequence[int], before: str) -> bool:
        """Whether the last token is a special one, white space that was stripped, or a part of the next character."""
        if tokens[-1] in self.reference.rules.end_tokens:
            return before.rstrip() == self.text.rstrip()
        spelt = self._spelt(tokens)
        is_before_punctuation = self.text.startswith(tuple(".,?!'"), len(before))
        is_a_tidied_space = self.is_tidied and spelt == f"{before} " and is_before_punctuation
        whole = spelt.rstrip(_PART)
        next_character = self.text[len(whole) : len(whole) + 1]
        is_part_of_a_character = whole != spelt and self.text.startswith(whole) and not next_character.isascii()
        is_trailing_space = spelt.startswith(self.text) and spelt.rstrip() == self.text.rstrip()
        return spelt == before or is_a_tidied_space or is_part_of_a_character or is_trailing_space

    def _can_be_next(self, tokens: Sequence[int], best: int, before: str) -> bool:
        """Whether a token that the reference would choose fits the text."""
        reach = self._reach([*tokens, best])
        if not reach:
            return self._leaves_no_trace([*tokens, best], before)
        is_usual = self.usual_after.get(before, best) == best
        return is_usual or not self._splits_a_word(reach) or self._goes_on([*tokens, best])

    def _next(self, tokens: list[int], logits: Array) -> int | None:
        scores = self.scorer([*self.encoded.start, *tokens], logits)
        before = self._spelt(tokens)
        # The engine may lack the reference's settings, so the raw logits count too.
        for best in dict.fromkeys((int(scores.argmax()), int(logits.argmax()))):
            if self._can_be_next(tokens, best, before):
                return best
        if before.startswith(self.text):
            return None
        usual = self.usual_after.get(before)
        likeliest_first = np.argsort(-np.maximum(logits, scores)).tolist()
        for token in likeliest_first if usual is None else likeliest_first[:_LIKELY]:
            reach = self._reach([*tokens, token])
            if token == usual or (reach and (usual is None or not self._splits_a_word(reach))):
                return int(token)
        if usual is not None:
            return usual
        rest = self.text[len(before.rstrip(_PART)) :]
        return next(iter(self.reference.tokens(rest)), None)

    def tokens(self, most: int) -> list[int]:
        """The text's tokens: up to `most` for the text itself, and up to the limit with what leaves no trace."""
        decoder = self.reference.in_float32
        decoder.begin(self.encoded)
        tokens: list[int] = []
        while len(tokens) < (self.limit if self._spelt(tokens).startswith(self.text) else most):
            token = self._next(tokens, decoder.advance([*self.encoded.start, *tokens])[0])
            if token is None:
                break
            tokens.append(token)
            if token in self.reference.rules.end_tokens:
                break
        return tokens
