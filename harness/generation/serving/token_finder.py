"""Which tokens a server generated, where its reply names them only by their text or leaves some out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from ...core.errors import UsageError
from ...core.text import quoted
from ..reference import Reference
from ..rules import Encoded
from ..steps import log_softmax
from ..torch_decoder import TorchDecoder
from .replies import Reply, Scored
from .vocabulary import Vocabulary

_MOST_SPELLINGS = 16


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
        self._fed = 0
        self._logits = np.empty(0)
        whole_characters = "" if reply.reasoning else reply.text.partition("\ufffd")[0]
        self._unspelt = whole_characters.encode(errors="replace")
        """What the tokens have yet to spell of the text, as far as the text shows their bytes."""

    @cached_property
    def _decoder(self) -> TorchDecoder:
        decoder = self.reference.copy("float32")
        decoder.begin(self.encoded)
        return decoder

    def _catch_up(self) -> None:
        """Feeds the reference the tokens so far."""
        tokens = [*self.encoded.start, *(one.token for one in self.generated)]
        if len(tokens) > self._fed:
            self._logits = self._decoder.advance(tokens[self._fed :])[0]
            self._fed = len(tokens)

    def _nearest(self, tokens: Sequence[int], logprob: float) -> int:
        """The token whose log-probability in the reference is nearest to this one."""
        if len(tokens) == 1:
            return tokens[0]
        self._catch_up()
        return tokens[int(np.argmin(abs(log_softmax(self._logits)[tokens] - logprob)))]

    def _misfit(self, spelling: Sequence[int], scored: Scored) -> float:
        """How far the server's log-probabilities are from the reference's, if these tokens came before them."""
        self._catch_up()
        logprobs = log_softmax(self._decoder.forked().advance(spelling)[0])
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
