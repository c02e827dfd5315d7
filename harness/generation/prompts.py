"""Files with one entry a line: plain text or JSON Lines."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from ..core.errors import UsageError
from ..core.lookalikes import refuse_lookalike

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


@dataclass(frozen=True)
class Prompt:
    where: str
    """The prompt's file and line."""
    folder: Path
    text: str = ""
    image: str = ""
    messages: list[dict[str, Any]] | None = None
    audio: str = ""

    @property
    def file(self) -> Path:
        """The file that it names, for a model that takes an image or sound in the place of text."""
        return self.folder / (self.audio or self.image or self.text.strip())

    @property
    def is_chat(self) -> bool:
        return self.messages is not None or bool(self.image)

    @property
    def has_images(self) -> bool:
        contents = [message.get("content") for message in self.messages or ()]
        parts = [part for content in contents if isinstance(content, list) for part in content]
        return bool(self.image) or any(isinstance(part, dict) and "image" in str(part.get("type")) for part in parts)

    def as_chat(self) -> Prompt:
        """The prompt as a user's message, unless it is a chat already."""
        return self if self.is_chat else replace(self, messages=[{"role": "user", "content": self.text}])


class _Written(msgspec.Struct):
    prompt: str | None = None
    text: str = ""
    image: str = ""
    messages: list[dict[str, Any]] | None = None
    audio: str = ""


def lines(path: Path) -> Iterator[tuple[str, str]]:
    try:
        refuse_lookalike(path)
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if "\0" in line:
                    raise UnicodeError
                if line.strip():
                    yield f"{path}:{number}", line.removesuffix("\n")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it in that encoding") from None


def entries(path: Path, keys: Collection[str]) -> Iterator[tuple[str, object]]:
    """Each line but the blank ones, with its place; as JSON if the suffix says so or the first has one of `keys`."""
    is_json = None
    for where, line in lines(path):
        if is_json is None:
            names_a_key = line.lstrip().startswith("{") and any(f'"{key}"' in line for key in keys)
            is_json = names_a_key or path.suffix.lower() in JSON_SUFFIXES
        try:
            yield where, json.loads(line) if is_json else line
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{where} is not JSON ({getattr(error, 'msg', error)}); write one entry a line") from None


def read(path: Path) -> list[Prompt]:
    prompts = []
    for where, entry in entries(path, _Written.__struct_fields__):
        try:
            written = _Written(entry) if isinstance(entry, str) else msgspec.convert(entry, _Written)
            text = written.text if written.prompt is None else written.prompt
            text.encode()  # JSON can spell half a character
        except (msgspec.ValidationError, UnicodeError) as error:
            raise UsageError(f"{where}: {error}") from None
        if not (text or written.image or written.audio or written.messages):
            raise UsageError(f'{where} has no "prompt", "image", "audio" or "messages"')
        if written.image and written.messages:
            raise UsageError(f'{where} has an "image" beside its "messages"; make it a part of one of them')
        prompts.append(Prompt(where, path.parent, text, written.image, written.messages, written.audio))
    if not prompts:
        raise UsageError(f"{path} holds no prompt")
    return prompts
