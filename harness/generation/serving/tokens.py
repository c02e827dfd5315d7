"""Which tokens a server generated, and whether the text of its reply is what they spell.

A reply may name its tokens only by their text, or leave some out.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from transformers import PreTrainedTokenizerBase
from transformers.convert_slow_tokenizer import bytes_to_unicode

from ...core.errors import UsageError
from ...core.text import quoted
from ..reference import Reference
from ..rules import Encoded
from ..steps import log_softmax
from ..torch_decoder import TorchDecoder
from .replies import Reply, Scored

_BYTE_OF_A_CHARACTER = {character: byte for byte, character in bytes_to_unicode().items()}
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
_SENTENCEPIECE_SPACE = "\u2581"
_BYTE_LEVEL_SPACE = "\u0120"
_UNFINISHED = re.compile(rb"([\xc0-\xff]|[\xe0-\xff].|[\xf0-\xff]..)\Z", re.DOTALL)
"""The first byte of a character in UTF-8, with fewer bytes after it than it announces."""
_MOST_SPELLINGS = 16
_MARKERS = r"(?:\s|<\|\w+\|>(?:\w+(?=<\|))?|[<\[◁]/?[\w:]*(?i:think|thought|reason)\w*[>\]▷])*"
"""What a server takes out around the reasoning, such as `</think>` or `<|channel|>final<|message|>`."""
_BROKEN = re.compile("\ufffd+")
"""How a part of a character is decoded. Servers write any number of these for it, or none."""
_CONTEXT = 8


def _byte_level_bytes(piece: str) -> bytes:
    return b"".join(bytes([_BYTE_OF_A_CHARACTER[c]]) if c in _BYTE_OF_A_CHARACTER else c.encode() for c in piece)


def _sentencepiece_bytes(piece: str) -> bytes:
    if byte := _BYTE_TOKEN.fullmatch(piece):
        return bytes.fromhex(byte[1])
    return piece.replace(_SENTENCEPIECE_SPACE, " ").encode()


class Vocabulary:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, size: int) -> None:
        """`size` is the number of the model's logits."""
        pieces = {piece: token for piece, token in tokenizer.get_vocab().items() if token < size}
        self.is_byte_level = _BYTE_LEVEL_SPACE in "".join(tokenizer.tokenize("a b"))
        to_bytes = _byte_level_bytes if self.is_byte_level else _sentencepiece_bytes
        self.bytes_of = {token: to_bytes(piece) for piece, token in pieces.items()}
        added = {token: one for token, one in tokenizer.added_tokens_decoder.items() if token < size}
        self.bytes_of |= {token: one.content.encode() for token, one in added.items()}
        self.specials = {token for token, one in added.items() if one.special}
        self.by_bytes: dict[bytes, list[int]] = defaultdict(list)
        self._parts: list[int] = []
        """The tokens that hold a part of a character."""
        for token, data in sorted(self.bytes_of.items()):
            self.by_bytes[data].append(token)
            if "\ufffd" in data.decode(errors="replace"):
                self._parts.append(token)

    def unfinished_spellings(self, data: bytes, start: int = 0) -> Iterator[list[int]]:
        """The ways to write the bytes from `start` on in tokens that each end inside a character."""
        if start == len(data):
            yield []
        for end in range(start + 1, len(data) + 1):
            tokens = self.by_bytes.get(data[start:end])
            if tokens and _UNFINISHED.search(data[:end]):
                yield from ([tokens[0], *rest] for rest in self.unfinished_spellings(data, end))

    def _parts_shown_as(self, text: str) -> list[int]:
        """vLLM shows a character's first parts as nothing and its last as all of it. SGLang shows them as Latin-1."""
        if not text:
            return self._parts
        data = text.encode(errors="replace")
        in_latin_1 = text.encode("latin-1", errors="ignore")
        return [
            token
            for token in self._parts
            if (part := self.bytes_of[token]) == in_latin_1
            or data.endswith(part)
            or part.decode(errors="replace") == text
        ]

    def meanings(self, scored: Scored) -> list[int]:
        """The tokens that a server may have shown so."""
        if scored.id is not None:
            return [scored.id]
        shown = scored.text.encode(errors="replace")
        if scored.data and scored.data != shown and scored.data in self.by_bytes:  # they are the token's true bytes
            return self.by_bytes[scored.data]
        tokens = list(self.by_bytes.get(shown, ()))
        if not self.is_byte_level:  # SentencePiece drops the space of a token that is decoded alone
            tokens += self.by_bytes.get(b" " + shown, ())
        if not scored.text:
            tokens += self.specials
        if not (scored.text and scored.text.isascii()):
            tokens += self._parts_shown_as(scored.text)
        return list(dict.fromkeys(tokens))


@dataclass(frozen=True)
class Generated:
    token: int
    scored: Scored | None = None


def _beside_their_scores(reply: Reply, tokens: Sequence[int], scores: Sequence[Scored]) -> list[Generated]:
    if len(scores) in (0, len(tokens)):
        return [Generated(token, scores[step] if scores else None) for step, token in enumerate(tokens)]
    unmatched, generated = list(reversed(scores)), []
    for token in tokens:  # llama.cpp has no score for a token that ends inside a character
        is_scored = bool(unmatched) and unmatched[-1].id == token
        generated.append(Generated(token, unmatched.pop() if is_scored else None))
    if unmatched:
        raise UsageError(f"{reply.where} has {len(scores)} log-probabilities for {len(tokens)} tokens")
    return generated


class TokenFinder:
    """It reads one reply. The reference chooses wherever the reply leaves several tokens possible."""

    def __init__(self, reference: Reference, vocabulary: Vocabulary, encoded: Encoded, reply: Reply) -> None:
        self.vocabulary = vocabulary
        self.encoded = encoded
        self.reply = reply
        self.generated: list[Generated] = []
        self.reference = reference
        whole_characters = "" if reply.reasoning else reply.text.partition("\ufffd")[0]
        self._unspelt = whole_characters.encode(errors="replace")
        """What the tokens have yet to spell of the text, as far as the text shows their bytes."""

    @cached_property
    def _decoder(self) -> TorchDecoder:
        decoder = self.reference.copy("float32")
        decoder.begin(self.encoded)
        return decoder

    @property
    def _prefix(self) -> list[int]:
        return [*self.encoded.start, *(one.token for one in self.generated)]

    def _nearest(self, tokens: Sequence[int], logprob: float) -> int:
        """The token whose log-probability in the reference is nearest to this one."""
        if len(tokens) == 1:
            return tokens[0]
        logprobs = log_softmax(self._decoder.advance(self._prefix)[0])
        return tokens[int(np.argmin(abs(logprobs[tokens] - logprob)))]

    def _misfit(self, spelling: Sequence[int], scored: Scored) -> float:
        """How far the server's log-probabilities are from the reference's, if these tokens came before them."""
        logprobs = log_softmax(self._decoder.forked().advance([*self._prefix, *spelling])[0])
        listed = [one for one in (scored, *scored.alternatives) if one.id is not None and math.isfinite(one.logprob)]
        return sum(abs(float(logprobs[one.id]) - one.logprob) for one in listed)

    def _add_those_left_out(self, scored: Scored) -> None:
        """llama.cpp gives a character's last token all its bytes, and does not list the tokens before it."""
        if scored.id is None or not scored.data:
            return
        own = b"" if scored.id in self.vocabulary.specials else self.vocabulary.bytes_of.get(scored.id, b"")
        left_out = scored.data.removesuffix(own) if scored.data.endswith(own) else b""
        spellings = list(islice(self.vocabulary.unfinished_spellings(left_out), _MOST_SPELLINGS))
        if len(spellings) > 1:
            self._decoder.advance(self._prefix)  # or each fork would feed it again
            spellings.sort(key=lambda spelling: self._misfit(spelling, scored))
        if spellings:
            self.generated += map(Generated, spellings[0])

    def _as_spelt(self, token: int) -> bytes | None:
        """The token's bytes as the text goes on with them, or None if it goes on otherwise."""
        data = self.vocabulary.bytes_of.get(token, b"")
        may_lose_its_space = not self.generated and not self.vocabulary.is_byte_level
        for spelt in (data, data.removeprefix(b" ") if may_lose_its_space else data):
            if self._unspelt.startswith(spelt):
                return spelt
        return b"" if token in self.vocabulary.specials else None

    def _add(self, scored: Scored) -> None:
        tokens = self.vocabulary.meanings(scored)
        if not tokens:
            raise UsageError(f"the vocabularies differ: {self.reply.where} has the token {quoted(scored.text):.60}")
        fitting = [token for token in tokens if self._unspelt and self._as_spelt(token) is not None]
        token = self._nearest(fitting or tokens, scored.logprob)
        spelt = self._as_spelt(token)
        self._unspelt = b"" if spelt is None else self._unspelt.removeprefix(spelt)
        self.generated.append(Generated(token, scored))

    def find(self) -> list[Generated]:
        reply = self.reply
        count = len(reply.token_ids or ()) or reply.length or len(reply.scores)
        has_an_echo = bool(reply.prompt_length) and len(reply.scores) == count + (reply.prompt_length or 0)
        scores = reply.scores[-count:] if has_an_echo else reply.scores
        if reply.token_ids:
            return _beside_their_scores(reply, reply.token_ids, scores)
        lacks_some = reply.length is None or reply.length > len(scores)
        for scored in scores:
            if lacks_some:
                self._add_those_left_out(scored)
            self._add(scored)
        return self.generated


def _spellings(reference: Reference, prompt: Sequence[int], tokens: Sequence[int]) -> Iterator[str]:
    """With and without special tokens; and after the prompt, since a tokenizer may drop the first space of a text."""
    unended = [token for token in tokens if token not in reference.rules.end_tokens]
    for some, special in ((tokens, False), (tokens, True), (unended, True)):
        yield reference.text(some, special)
        context = prompt[-_CONTEXT:]
        yield reference.text([*context, *some], special).removeprefix(reference.text(context, special))


def _has_the_parts(spelt: str, reasoning: str, text: str) -> bool:
    parts = (re.escape(part.strip()) for part in (reasoning, text) if part.strip())
    return re.fullmatch(_MARKERS + _MARKERS.join(parts) + _MARKERS, spelt) is not None


def is_spelt_by(reference: Reference, prompt: Sequence[int], tokens: Sequence[int], reply: Reply) -> bool:
    text, reasoning = (_BROKEN.sub("\ufffd", part) for part in (reply.text, reply.reasoning))
    spellings = set(_spellings(reference, prompt, tokens))
    forms = {_BROKEN.sub(mark, form) for form in spellings for mark in ("\ufffd", "")}
    forms |= {form.removesuffix("\ufffd") for form in forms}  # it may hold back a last character that is not whole
    if reasoning:
        return any(_has_the_parts(form, reasoning, text) for form in forms)
    tokenizer = reference.checkpoint.tokenizer
    if tokenizer.clean_up_tokenization_spaces:
        forms |= set(map(tokenizer.clean_up_tokenization, forms))
    if len(reply.scores) > len(tokens):  # it echoes the prompt
        return text.endswith(tuple(forms))
    if reply.is_a_chat:  # a server's parser of messages trims them, and may drop the reasoning
        return text.strip() in {part.strip() for form in forms for part in (form, form.rpartition("</think>")[2])}
    return text in forms
