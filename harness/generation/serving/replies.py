"""A server's reply to one prompt, from any of the shapes that completions, chats and transcriptions come in."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from ...core.errors import UsageError
from .client import error_in

_AS_AN_ID = re.compile(r"token_id:(\d{1,9})")
_BROKEN_OFF = ("abort", "cancelled", "timeout", "error", "content_filter")


@dataclass(frozen=True)
class Scored:
    """A token as a server names it, with its log-probability."""

    text: str
    logprob: float
    id: int | None = None
    data: bytes | None = None
    alternatives: Sequence[Scored] = ()


@dataclass(frozen=True)
class Reply:
    where: str
    text: str
    scores: Sequence[Scored] = ()
    token_ids: Sequence[int] | None = None
    prompt_token_ids: Sequence[int] | None = None
    prompt_length: int | None = None
    length: int | None = None
    """The server's count of the tokens that it generated."""
    finish_reason: str | None = None
    reasoning: str = ""
    """The part of the generated text that the server took out of `text`."""
    is_a_chat: bool = False
    is_penalized: bool = False
    """Its log-probabilities are from after the server's penalties."""

    def followed_by(self, chunk: Reply) -> Reply:
        """This part of a streamed reply, joined to the next."""
        ids = [*(self.token_ids or ()), *(chunk.token_ids or ())]
        return replace(
            self,
            text=self.text + chunk.text,
            scores=[*self.scores, *chunk.scores],
            token_ids=ids or None,
            prompt_length=chunk.prompt_length or self.prompt_length,
            length=chunk.length or self.length,
            finish_reason=chunk.finish_reason or self.finish_reason,
            reasoning=self.reasoning + chunk.reasoning,
        )


class _Entry(Struct):
    token: str
    logprob: float | None
    id: int | None = None
    bytes: list[Annotated[int, msgspec.Meta(ge=0, le=255)]] | None = None
    top_logprobs: list[_Entry] | None = None


class _Logprobs(Struct):
    content: list[_Entry] | None = None
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float | None] | None] | None = None


class _Message(Struct):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _SglangDetails(Struct):
    output_top_logprobs: list[list[tuple[float | None, int, str | None]]] | None = None


class _Choice(Struct):
    index: int = 0
    text: str | None = None
    message: _Message | None = None
    delta: _Message | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None
    token_ids: list[int] | None = None
    response_token_ids: list[int] | None = None
    prompt_token_ids: list[int] | None = None
    meta_info: _SglangDetails | None = None
    matched_stop: int | str | msgspec.UnsetType | None = msgspec.UNSET
    """Only SGLang has it."""


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _LlamaCppDetails(Struct):
    tokens: list[int] | None = None


class _Document(Struct):
    choices: list[_Choice] | None = None
    text: str | None = None
    usage: _Usage | None = None
    prompt_token_ids: list[int] | None = None
    verbose: _LlamaCppDetails | None = msgspec.field(default=None, name="__verbose")


def _scored(text: str, logprob: float | None, token: int | None = None, data: list[int] | None = None) -> Scored:
    number = math.nan if logprob is None else logprob  # JSON has no other way to write one that is not finite
    if as_an_id := _AS_AN_ID.fullmatch(text):
        return Scored("", number, int(as_an_id[1]))
    return Scored(text, number, token, None if data is None else bytes(data))


def _of_an_entry(entry: _Entry) -> Scored:
    alternatives = [_of_an_entry(other) for other in entry.top_logprobs or ()]
    return replace(_scored(entry.token, entry.logprob, entry.id, entry.bytes), alternatives=alternatives)


def _of_columns(where: str, logprobs: _Logprobs) -> Iterator[Scored]:
    """Completions give a list of tokens, one of their log-probabilities, and one of the alternatives."""
    tokens, values = logprobs.tokens or [], logprobs.token_logprobs or []
    tops = logprobs.top_logprobs or [None] * len(tokens)
    if not len(tokens) == len(values) == len(tops):
        counts = f"{len(tokens)} tokens, {len(values)} token_logprobs and {len(tops)} top_logprobs"
        raise UsageError(f"{where} has {counts}")
    for token, logprob, top in zip(tokens, values, tops):
        yield replace(_scored(token, logprob), alternatives=[_scored(*other) for other in (top or {}).items()])


def _scores(where: str, choice: _Choice) -> list[Scored]:
    logprobs = choice.logprobs or _Logprobs()
    scores = [*map(_of_an_entry, logprobs.content)] if logprobs.content else [*_of_columns(where, logprobs)]
    tops = choice.meta_info and choice.meta_info.output_top_logprobs
    if not tops or len(tops) != len(scores):
        return scores
    return [
        replace(scored, alternatives=[_scored("", logprob, token) for logprob, token, _ in top])
        for scored, top in zip(scores, tops)
    ]


def _whole(where: str, text: str) -> str:
    try:
        text.encode()
    except UnicodeError:  # JSON can spell half a character
        raise UsageError(f"{where} has half of a character in its text") from None
    return text


def _of_a_choice(where: str, choice: _Choice, document: _Document, usage: _Usage) -> Reply:
    message = choice.message or choice.delta
    if message is None and choice.text is None:
        raise UsageError(f'{where} has a choice with neither "text" nor "message"')
    if choice.finish_reason in _BROKEN_OFF:
        raise UsageError(f"{where} was broken off by the server, for the reason {choice.finish_reason!r}")
    message = message or _Message(choice.text)
    is_from_sglang = choice.matched_stop is not msgspec.UNSET
    return Reply(
        where=where,
        text=_whole(where, message.content or ""),
        scores=_scores(where, choice),
        token_ids=choice.token_ids
        or choice.response_token_ids
        or (document.verbose and document.verbose.tokens)
        or None,
        prompt_token_ids=choice.prompt_token_ids or document.prompt_token_ids,
        prompt_length=usage.prompt_tokens or None,
        length=usage.completion_tokens or None,
        finish_reason=choice.finish_reason,
        reasoning=_whole(where, message.reasoning or message.reasoning_content or ""),
        is_a_chat=choice.text is None,
        is_penalized=is_from_sglang,
    )


def parse(where: str, written: Mapping[str, Any]) -> dict[int, Reply]:
    """The reply's choices, by their indices: a request with several prompts gets one for each."""
    if written.get("error") or written.get("object") == "error":
        raise UsageError(f"{where} is an error: {error_in(written)}")
    try:
        document = msgspec.convert(written, _Document)
    except msgspec.ValidationError as error:
        raise UsageError(f"{where} is not in OpenAI's form: {error}") from None
    if document.choices is None:
        if document.text is None:
            raise UsageError(f'{where} has no "choices"')
        return {0: Reply(where, _whole(where, document.text))}
    usage = document.usage if document.usage and len(document.choices) == 1 else _Usage()  # or it counts them all
    return {choice.index: _of_a_choice(where, choice, document, usage) for choice in document.choices}
