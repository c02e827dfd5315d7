"""The bytes of each token, and the tokens that a server can mean by a text."""

from __future__ import annotations

import re
from collections import defaultdict

from transformers import PreTrainedTokenizerBase
from transformers.convert_slow_tokenizer import bytes_to_unicode

from .replies import Scored

_BYTE_OF_A_CHARACTER = {character: byte for byte, character in bytes_to_unicode().items()}
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
_SENTENCEPIECE_SPACE = "\u2581"
_BYTE_LEVEL_SPACE = "\u0120"
_BROKEN = "\ufffd"


def _byte_level_bytes(piece: str) -> bytes:
    return b"".join(bytes([_BYTE_OF_A_CHARACTER[c]]) if c in _BYTE_OF_A_CHARACTER else c.encode() for c in piece)


def _sentencepiece_bytes(piece: str) -> bytes:
    if byte := _BYTE_TOKEN.fullmatch(piece):
        return bytes.fromhex(byte[1])
    return piece.replace(_SENTENCEPIECE_SPACE, " ").encode()


class Vocabulary:
    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        pieces = tokenizer.get_vocab()
        self.is_byte_level = _BYTE_LEVEL_SPACE in "".join(tokenizer.tokenize("a b"))
        to_bytes = _byte_level_bytes if self.is_byte_level else _sentencepiece_bytes
        self.bytes_of = {token: to_bytes(piece) for piece, token in pieces.items()}
        added = tokenizer.added_tokens_decoder
        self.bytes_of |= {token: one.content.encode() for token, one in added.items()}
        self.specials = {token for token, one in added.items() if one.special}
        self.by_bytes: dict[bytes, list[int]] = defaultdict(list)
        self._parts: list[int] = []
        """The tokens that hold a part of a character."""
        for token, data in sorted(self.bytes_of.items()):
            self.by_bytes[data].append(token)
            if _BROKEN in data.decode(errors="replace"):
                self._parts.append(token)

    def starts_of(self, data: bytes) -> list[int]:
        """The tokens with which these bytes can start."""
        return [token for end in range(1, len(data) + 1) for token in self.by_bytes.get(data[:end], ())]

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
