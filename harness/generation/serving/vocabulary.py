"""The bytes of each token, and the tokens that a server can mean by a text."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from transformers import PreTrainedTokenizerBase
from transformers.convert_slow_tokenizer import bytes_to_unicode

from .replies import Scored

_BYTE_OF_A_CHARACTER = {character: byte for byte, character in bytes_to_unicode().items()}
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
_SENTENCEPIECE_SPACE = "\u2581"
_BYTE_LEVEL_SPACE = "\u0120"
_UNFINISHED = re.compile(rb"([\xc0-\xff]|[\xe0-\xff].|[\xf0-\xff]..)\Z", re.DOTALL)
"""The first byte of a character in UTF-8, with fewer bytes after it than it announces."""
_BROKEN = "\ufffd"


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
            if _BROKEN in data.decode(errors="replace"):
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
