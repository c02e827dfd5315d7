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
_STARTS_LIKE_REPLIES = re.compile(
    rf'\s*(data:\s*)?[\[{{].*?"(choices|{_OWN_KEY})"\s*:|\s*{{\s*"error"\s*:\s*[{{"]', re.DOTALL
)
_BETWEEN_DOCUMENTS = re.compile(r"(\s|data:|\[DONE\])*")


class Heading(msgspec.Struct):
    model: ServedModel
    max_new_tokens: int
    prompts: int


class Label(msgspec.Struct, omit_defaults=True):
    """What a reply answers."""

    prompt: int
    together: bool = False
    prompt_token_ids: list[int] | None = None
    """From the server's tokenizer, where the reply itself has none."""


@dataclass
class Answers:
    heading: Heading | None = None
    """None for replies that the user saved."""
    alone: dict[int, Reply] = field(default_factory=dict)
    together: dict[int, Reply] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    """The replies as the server sent them, each with its label."""

    def add(self, where: str, document: Mapping[str, Any], label: Label) -> None:
        """Keeps the document even if it is no valid reply."""
        self.lines.append(json.dumps({**document, _OWN_KEY: msgspec.to_builtins(label)}))
        choices = replies.parse(where, document)
        if len(choices) != 1:
            raise UsageError(f"{where} has {len(choices)} choices, and one was asked for")
        (reply,) = choices.values()
        if not reply.prompt_token_ids and reply.prompt_tokens in (None, len(label.prompt_token_ids or ())):
            reply = replace(reply, prompt_token_ids=label.prompt_token_ids)
        (self.together if label.together else self.alone)[label.prompt] = reply

    def as_text(self) -> str:
        heading = json.dumps({_OWN_KEY: msgspec.to_builtins(self.heading)})
        return "".join(f"{line}\n" for line in (heading, *self.lines))


def holds_replies(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return bool(_STARTS_LIKE_REPLIES.match(file.read(_SNIFFED_BYTES)))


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


def _of_opdiff(path: Path) -> Answers:
    answers = Answers()
    for where, document in _documents(path):
        try:
            if answers.heading is None:
                answers.heading = msgspec.convert(document.get(_OWN_KEY), Heading)
            else:
                answers.add(where, document, msgspec.convert(document.get(_OWN_KEY), Label))
        except msgspec.ValidationError as error:
            raise UsageError(f"{where} is not as opdiff wrote it: {error}") from None
    return answers


def _of_the_user(path: Path) -> tuple[list[Reply], str]:
    """The replies in order, and the name of their model. The chunks of a stream follow each other under one id."""
    requests: list[dict[int, Reply]] = []
    last_id, model = None, ""
    for where, document in _documents(path):
        choices = replies.parse(where, document)
        is_unfinished = bool(requests) and not all(reply.finish_reason for reply in requests[-1].values())
        if document.get("id") and document["id"] == last_id and (is_unfinished or not choices):
            for index, chunk in choices.items():
                start = requests[-1].get(index)
                requests[-1][index] = start.followed_by(chunk) if start else chunk
        else:
            requests.append(choices)
        last_id, model = document.get("id"), str(document.get("model", model))
    return [choices[index] for choices in requests for index in sorted(choices)], model


def read(path: Path) -> tuple[Answers, ServedModel]:
    _, first = next(_documents(path), ("", {}))
    if _OWN_KEY in first:
        answers = _of_opdiff(path)
        assert answers.heading
        return answers, answers.heading.model
    in_order, name = _of_the_user(path)
    return Answers(alone=dict(enumerate(in_order))), ServedModel(name, "llamacpp" if "timings" in first else None)
