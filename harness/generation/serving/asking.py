"""Asks a server to decode each prompt greedily. Its own defaults, such as a penalty, stay: they are under test."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec

from ...core.errors import UsageError
from ...core.text import listed
from .. import media
from ..prompts import Prompt
from .client import CHAT, COMPLETIONS, MODELS, TRANSCRIPTIONS, Client, LogprobsRefused, NoSuchEndpoint, RequestRefused
from .reply_log import Heading, ReplyLog, RequestTag
from .served_model import ServedModel

_TOP_COUNTS = (20, 5, 1)
"""How many alternatives to ask for. A server that refuses one count is asked for the next, and at last for none."""
_AT_ONCE = 32


def served_model(client: Client, asked: str | None, reference: str) -> ServedModel:
    """The model that the user named, or the server's only one, or the one that is called as the reference."""
    try:
        models = msgspec.convert(client.ask(client.address.base_url + MODELS).get("data"), list[ServedModel])
    except (RequestRefused, msgspec.ValidationError):  # the list is optional
        models = []
    by_name = {model.id: model for model in models}
    name = asked or (models[0].id if len(models) == 1 else reference)
    if name in by_name or not models:
        return by_name.get(name, ServedModel(name))
    if asked and len(models) == 1:  # it may take more names than it lists
        return msgspec.structs.replace(models[0], id=asked)
    raise UsageError(f"the server has {listed(by_name, 8)}; choose one with --server-model")


def _chat(prompt: Prompt) -> list[media.Message]:
    return media.messages(
        prompt, lambda name: {"type": "image_url", "image_url": {"url": media.data_url(prompt, name)}}
    )


class Asker:
    def __init__(self, client: Client, heading: Heading, settings: Mapping[str, Any], transcribes: bool) -> None:
        """`settings` go with each request, under transformers' names. With `transcribes`, prompts are audio files."""
        self.client = client
        self.heading = heading
        self.model = heading.model
        self.settings = settings
        self.transcribes = transcribes
        self.log = ReplyLog(heading.model, heading)
        self._top_counts: Sequence[int] = _TOP_COUNTS

    def _fields(self, prompt: Prompt) -> dict[str, Any]:
        dialect = self.model.dialect
        fields: dict[str, Any] = {"model": self.model.id, "temperature": 0, "max_tokens": self.heading.max_new_tokens}
        for name, value in self.settings.items():
            if name not in dialect.settings:
                raise UsageError(f"--candidate-set {name}: opdiff can send this server {', '.join(dialect.settings)}")
            fields[dialect.settings[name]] = value
        if self.heading.has_a_batch:  # or the batch would just read what ran alone
            fields |= dialect.without_the_cache()
        if prompt.is_chat:
            return {**fields, **dialect.in_chats, "messages": _chat(prompt)}
        return {**fields, **dialect.in_completions, "prompt": prompt.text}

    def _generate(self, prompt: Prompt) -> dict[str, Any]:
        url, fields = self.client.address.base_url + (CHAT if prompt.is_chat else COMPLETIONS), self._fields(prompt)
        for count in self._top_counts:
            wish = {"logprobs": True, "top_logprobs": count} if prompt.is_chat else {"logprobs": count}
            try:
                return self.client.ask(url, json=fields | wish)
            except NoSuchEndpoint as refusal:
                raise UsageError(
                    f"{refusal}{'' if prompt.is_chat else '; --chat sends the prompts as chats'}"
                ) from None
            except LogprobsRefused:
                self._top_counts = [fewer for fewer in _TOP_COUNTS if fewer < count]
        return self.client.ask(url, json=fields)

    def _transcribe(self, prompt: Prompt) -> dict[str, Any]:
        if others := self.settings.keys() - {"language"}:
            raise UsageError(f"--candidate-set {min(others)}: a transcription takes only a language")
        file = (prompt.file.name, prompt.file.read_bytes())
        form = {"model": self.model.id, "temperature": "0", "response_format": "json", **self.settings, "file": file}
        return self.client.ask(self.client.address.base_url + TRANSCRIPTIONS, fields=form)

    def _prompt_ids(self, prompt: Prompt) -> list[int] | None:
        """The ids that llama.cpp makes of the prompt. Its replies only count them."""
        if not self.model.dialect.tokenizes_on_request or prompt.has_images or self.transcribes:
            return None
        root, named = self.client.address.root, {"model": self.model.id}
        try:
            text = prompt.text
            if prompt.is_chat:
                templated = self.client.ask(f"{root}/apply-template", json={**named, "messages": _chat(prompt)})
                text = templated.get("prompt", "")
            tokenized = self.client.ask(f"{root}/tokenize", json={**named, "content": text, "add_special": True})
            return msgspec.convert(tokenized.get("tokens"), list[int])
        except (RequestRefused, msgspec.ValidationError):  # a gateway may pass on only OpenAI's endpoints
            return None

    def _ask(self, prompt: Prompt, tag: RequestTag) -> None:
        document = self._transcribe(prompt) if self.transcribes else self._generate(prompt)
        self.log.add(f"the reply to {prompt.where}", document, tag)

    def one_by_one(self, prompts: Sequence[Prompt], report_progress: Callable[[str], None]) -> None:
        for index, prompt in enumerate(prompts):
            self._ask(prompt, RequestTag(index, prompt_token_ids=self._prompt_ids(prompt)))
            report_progress(prompt.where)

    def all_at_once(self, prompts: Sequence[Prompt]) -> None:
        """Sends the requests at once; the server decides which of them share a batch."""
        tags = [RequestTag(index, is_batched=True) for index in range(len(prompts))]
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            list(threads.map(self._ask, prompts, tags))
