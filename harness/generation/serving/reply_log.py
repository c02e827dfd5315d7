"""All that a server answered in one run, and the file that keeps it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from ...core.errors import UsageError
from .. import prompts
from . import replies
from .replies import Reply
from .served_model import ServedModel

_OWN_KEY = "opdiff"
"""What opdiff adds to a reply, or writes before the first, stands under this key."""
_SNIFFED_BYTES = 1 << 16
_HEADERS = r"HTTP/.*+(?:\n(?!data:|error:)[\w-]++:.*+)*+"
_FRAMING = rf"(?:\s|data:|\[DONE\]|(?:event|id|retry)?:.*+|{_HEADERS})*+"
"""What may stand between the documents: the fields and comments of a stream, and the headers of a response."""
_BETWEEN_DOCUMENTS = re.compile(_FRAMING)
_STARTS_LIKE_A_REPLY = re.compile(rf"""{_FRAMING}[\[{{](?s:.*?)(?<!\\)("choices"|'choices'|"{_OWN_KEY}")\s*:""")
_STARTS_LIKE_AN_ERROR = re.compile(rf'{_FRAMING}{{\s*"error"\s*:\s*[{{"]')


class Heading(msgspec.Struct):
    model: ServedModel
    max_new_tokens: int
    prompt_count: int
    has_a_batch: bool


class RequestTag(msgspec.Struct, omit_defaults=True):
    """What a reply answers."""

    prompt: int
    is_batched: bool = False
    is_unusable: bool = False
    """The reply is kept only to be looked at."""
    prompt_token_ids: list[int] | None = None
    """From the server's tokenizer, where the reply itself has none."""


@dataclass
class ReplyLog:
    model: ServedModel
    heading: Heading | None = None
    """None for replies that the user saved."""
    alone: dict[int, Reply] = field(default_factory=dict)
    batched: dict[int, Reply] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    """The replies as the server sent them, each with its tag."""

    def _keep(self, document: Mapping[str, Any], tag: RequestTag) -> None:
        self.lines.append(json.dumps({**document, _OWN_KEY: msgspec.to_builtins(tag)}))

    def add(self, where: str, document: Mapping[str, Any], tag: RequestTag) -> None:
        try:
            choices = replies.parse(where, document)
            if len(choices) != 1:
                raise UsageError(f"{where} has {len(choices)} choices, and one was asked for")
        except UsageError:
            self._keep(document, msgspec.structs.replace(tag, is_unusable=True))
            raise
        self._keep(document, tag)
        (reply,) = choices.values()
        count_agrees = reply.prompt_length in (None, len(tag.prompt_token_ids or ()))
        if not reply.prompt_token_ids and count_agrees:
            reply = replace(reply, prompt_token_ids=tag.prompt_token_ids)
        (self.batched if tag.is_batched else self.alone)[tag.prompt] = reply

    def answered(self, prompt_count: int, name: str) -> int:
        """How many of the prompts the file of this name has replies to. One from a failed run lacks some."""
        asked = self.heading.prompt_count if self.heading else len(self.alone)
        if asked != prompt_count:
            raise UsageError(f"{name} answers {asked} prompts, and there are {prompt_count}")
        if not 0 < len(self.alone) <= asked or sorted(self.alone) != list(range(len(self.alone))):
            raise UsageError(f"{name} does not hold the replies to the first prompts")
        return len(self.alone)

    @property
    def has_a_whole_batch(self) -> bool:
        return len(self.batched) > 1 and self.batched.keys() == self.alone.keys()

    def what_is_missing(self, name: str) -> str:
        if self.heading is None:
            return ""
        asked = self.heading.prompt_count
        if len(self.alone) < asked:
            return f"{name} has the replies to only {len(self.alone)} of {asked} prompts"
        if self.heading.has_a_batch and not self.has_a_whole_batch:
            return f"{name} has only {len(self.batched)} of the {asked} replies in a batch"
        return ""

    def as_text(self) -> str:
        heading = json.dumps({_OWN_KEY: msgspec.to_builtins(self.heading)})
        return "".join(f"{line}\n" for line in (heading, *self.lines))


def holds_replies(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        start = file.read(_SNIFFED_BYTES)
    is_a_record = re.match(r'\s*{\s*"(text|token_ids)"', start)
    return not is_a_record and bool(_STARTS_LIKE_A_REPLY.match(start) or _STARTS_LIKE_AN_ERROR.match(start))


def _documents(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """The file's JSON objects: one a line or indented, in a list, back to back, or as the events of a stream."""
    text = "\n".join(line for _, line in prompts.lines(path))
    position = count = 0
    while (position := _BETWEEN_DOCUMENTS.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, position = json.JSONDecoder().raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"entry {count + 1} of {path} is not JSON ({getattr(error, 'msg', error)})") from None
        for document in value if isinstance(value, list) else [value]:
            count += 1
            if not isinstance(document, dict):
                raise UsageError(f"entry {count} of {path} is no reply of a server")
            yield f"entry {count} of {path}", document


def _of_opdiff(path: Path) -> ReplyLog:
    documents = _documents(path)
    where, document = next(documents)
    try:
        heading = msgspec.convert(document[_OWN_KEY], Heading)
        log = ReplyLog(heading.model, heading)
        for where, document in documents:
            tag = msgspec.convert(document.get(_OWN_KEY), RequestTag)
            if not tag.is_unusable:
                log.add(where, document, tag)
    except msgspec.ValidationError as error:
        raise UsageError(f"{where} is not as opdiff wrote it: {error}") from None
    return log


def _of_the_user(path: Path, owner: str | None) -> ReplyLog:
    """The replies are in the prompts' order. The chunks of a stream follow each other under one id."""
    requests: list[dict[int, Reply]] = []
    last_id, model = None, ""
    for where, document in _documents(path):
        choices = replies.parse(where, document)
        is_unfinished = bool(requests) and not all(reply.finish_reason for reply in requests[-1].values())
        has_the_same_id = bool(last_id) and document.get("id") == last_id
        if has_the_same_id and (is_unfinished or not choices):
            for index, chunk in choices.items():
                start = requests[-1].get(index)
                requests[-1][index] = start.followed_by(chunk) if start else chunk
        else:
            requests.append(choices)
        last_id, model = document.get("id"), str(document.get("model", model))
    in_order = [choices[index] for choices in requests for index in sorted(choices)]
    return ReplyLog(ServedModel(model, owner), alone=dict(enumerate(in_order)))


def read(path: Path) -> ReplyLog:
    _, first = next(_documents(path), ("", {}))
    return _of_opdiff(path) if _OWN_KEY in first else _of_the_user(path, "llamacpp" if "timings" in first else None)
