"""HTTP to the one server that the user named. It follows no redirect and uses no proxy."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import urllib3
from urllib3 import exceptions

from ...core.errors import UsageError
from ...core.outcome import Failure
from ...core.text import shortened
from ...core.verdicts import Verdict

KEY = "OPDIFF_API_KEY"
CHAT, COMPLETIONS, TRANSCRIPTIONS, MODELS = "/chat/completions", "/completions", "/audio/transcriptions", "/models"
_SHORTEST_SECRET = 8
"""A shorter key is a placeholder such as EMPTY, and hiding it would garble the replies in which it is a word."""
_BUSY = (429, 503)
_TRIES = 5
_MOST_MEGABYTES = 256
_CHUNK = 1 << 16


class RequestRefused(UsageError):
    """The server will not take this request."""


class LogprobsRefused(RequestRefused):
    """The server's message speaks of log-probabilities. No server has a code for that."""


class NoSuchEndpoint(RequestRefused):
    """The server has nothing at this path."""


@dataclass(frozen=True)
class Address:
    base_url: str
    """The base URL of OpenAI's API, such as http://localhost:8000/v1."""
    endpoint: str
    """The endpoint that the URL named, if it named one."""

    @classmethod
    def of(cls, written: str) -> Address:
        try:
            url = urllib3.util.parse_url(written.strip() if "://" in written else f"http://{written.strip()}")
        except exceptions.LocationParseError:
            url = urllib3.util.Url()
        if url.auth or url.query:  # the message must not repeat them
            raise UsageError(f"--server takes no user, password or query; put the key into {KEY}")
        if not url.host or url.scheme not in ("http", "https"):
            raise UsageError("--server takes a URL such as http://localhost:8000/v1")
        path = (url.path or "").rstrip("/")
        endpoint = next((one for one in (CHAT, COMPLETIONS, TRANSCRIPTIONS, MODELS) if path.endswith(one)), "")
        path = path.removesuffix(endpoint)
        if not endpoint and not re.search(r"/v\d", path):
            path += "/v1"
        return cls(f"{url.scheme}://{url.netloc}{path}", endpoint)

    @property
    def root(self) -> str:
        """The base URL of a server's own endpoints."""
        return self.base_url.removesuffix("/v1")


def error_in(document: object) -> str:
    """The message of an error, in any of the shapes that servers give it."""
    for key in ("error", "detail", "message"):
        if isinstance(document, dict):
            document = document.get(key, document)
    return shortened(" ".join(str(document).split()), 300)


def _key() -> str:
    key = os.environ.get(KEY, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{KEY} holds a character that no key has")
    return key


def _spellings_of(key: str) -> re.Pattern[str]:
    """The key as it is, in a URL, or in JSON that may itself stand in a JSON string."""

    def of_a_character(character: str) -> str:
        if character.isalnum():
            return character
        code = f"{ord(character):02x}"
        return rf"(?:\\*{re.escape(character)}|(?i:%(?:25)*{code}|\\+u00{code}))"

    return re.compile("".join(map(of_a_character, key)))


def _seconds_to_wait(response: urllib3.BaseHTTPResponse, attempt: int) -> float:
    asked = response.headers.get("Retry-After", "").strip()
    return float(asked) if asked.isdecimal() else 2.0**attempt


class Client:
    def __init__(self, address: Address, seconds: float) -> None:
        """`seconds` is how long one request may take, and how long a busy server is waited for."""
        self.address = address
        self.seconds = seconds
        self._key = _key()
        self._headers = {"Connection": "close"}  # a server that closes an idle one would seem to have dropped it
        if self._key:
            self._headers["Authorization"] = f"Bearer {self._key}"

    def _without_key(self, text: str) -> str:
        return _spellings_of(self._key).sub(f"<{KEY}>", text) if len(self._key) >= _SHORTEST_SECRET else text

    def _body(self, response: urllib3.BaseHTTPResponse, url: str, deadline: float) -> str:
        body = bytearray()
        while chunk := response.read1(_CHUNK):
            body += chunk
            if time.monotonic() > deadline:
                raise exceptions.TimeoutError
            if len(body) > _MOST_MEGABYTES << 20:
                raise Failure(Verdict.ERROR, f"the reply of {url} is longer than {_MOST_MEGABYTES} MB")
        return body.decode(errors="replace")

    def _exchange(self, url: str, content: Mapping[str, Any]) -> tuple[urllib3.BaseHTTPResponse, str]:
        deadline = time.monotonic() + self.seconds
        options: dict[str, Any] = {
            "redirect": False,
            "retries": False,
            "preload_content": False,
            "timeout": self.seconds,
        }
        try:
            with urllib3.PoolManager(headers=self._headers) as pool:
                response = pool.request("POST" if content else "GET", url, **content, **options)
                with response:
                    return response, self._body(response, url, deadline)
        except (exceptions.ConnectTimeoutError, exceptions.SSLError) as error:
            raise Failure(Verdict.UNAVAILABLE, f"cannot connect to {url}: {error.__cause__ or error}") from None
        except exceptions.TimeoutError:
            raise Failure(
                Verdict.TIMEOUT, f"{url} did not answer in {self.seconds:g} s; --timeout gives it longer"
            ) from None
        except exceptions.HTTPError:
            raise Failure(Verdict.CRASH, f"{url} dropped the connection; the server's log may say why") from None

    def _when_free(self, url: str, content: Mapping[str, Any]) -> tuple[int, str]:
        deadline = time.monotonic() + self.seconds
        for attempt in range(_TRIES):
            response, body = self._exchange(url, content)
            wait = _seconds_to_wait(response, attempt)
            if response.status not in _BUSY or attempt == _TRIES - 1 or time.monotonic() + wait > deadline:
                break
            time.sleep(wait)
        return response.status, body

    def _refusal(self, url: str, status: int, document: object) -> Exception:
        message = error_in(document)
        if self._key:  # a message can do without a word, so a short key goes too
            message = re.sub(rf"(?<!\w){re.escape(self._key)}(?!\w)", f"<{KEY}>", message)
        said = f"{url} answers {status}: {message or 'no message'}"
        if status in _BUSY:
            return Failure(Verdict.UNAVAILABLE, f"the server is busy or limits the rate of requests; {said}")
        has_an_error_in_its_body = status == 200
        if status >= 500 or has_an_error_in_its_body:
            return Failure(Verdict.ERROR, said)
        if status in (401, 403):
            advice = f"check the key in {KEY}" if self._key else f"put its key into {KEY}"
            return UsageError(f"{said}; {advice}")
        if status < 400:
            return UsageError(f"{url} redirects ({status}), and opdiff contacts only the URL that it is given")
        if status in (404, 405):
            return NoSuchEndpoint(said)
        return LogprobsRefused(said) if "logprob" in message.lower() else RequestRefused(said)

    def ask(self, url: str, **content: Mapping[str, Any]) -> dict[str, Any]:
        """Posts the content, which is `json` or the `fields` of a form. Without any, it gets the URL."""
        status, body = self._when_free(url, content)
        try:  # it is written again first, since JSON can spell the key in many ways
            document = json.loads(self._without_key(json.dumps(json.loads(body))))
        except (ValueError, RecursionError):
            document = self._without_key(body)
        if status == 200 and isinstance(document, str):
            raise RequestRefused(f"{url} does not answer in JSON; is it an OpenAI-compatible server?")
        if status != 200 or not isinstance(document, dict) or document.get("error"):
            raise self._refusal(url, status, document)
        return document
