"""What each server takes beyond OpenAI's API. docs/serving.md says which versions these were read from."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

_USUAL_SETTINGS = {"repetition_penalty": "repetition_penalty", "min_new_tokens": "min_tokens"}


@dataclass(frozen=True)
class Dialect:
    name: str
    settings: Mapping[str, str]
    """The server's name for each of transformers' generation settings that it takes."""
    in_completions: Mapping[str, Any] = field(default_factory=dict)
    """The fields that make the server give token ids."""
    in_chats: Mapping[str, Any] = field(default_factory=dict)
    without_the_cache: Callable[[], Mapping[str, Any]] = dict
    """Gives the fields that keep one request from reading the prefix cache."""
    tokenizes_on_request: bool = False
    """Whether the prompt's ids must be asked for at /apply-template and /tokenize."""
    dtype: str | None = None
    """The float type that the server computes in, if that is not the checkpoint's."""
    is_untried: bool = False
    """Whether opdiff's tests run only a double of the server."""


def _new_cache_salt() -> Mapping[str, Any]:
    return {"cache_salt": uuid.uuid4().hex}


PLAIN = Dialect("server", _USUAL_SETTINGS)
# llama.cpp's log-probabilities have ids, and skip a token that ends inside a character. New builds list all the
# tokens under `verbose`. Its KV cache is float16 for any file.
_LLAMA_CPP_IDS = {"verbose": True, "return_tokens": True}
LLAMA_CPP = Dialect(
    "llama.cpp",
    settings={"repetition_penalty": "repeat_penalty"},
    in_completions=_LLAMA_CPP_IDS,
    in_chats=_LLAMA_CPP_IDS,
    without_the_cache=lambda: {"cache_prompt": False},
    tokenizes_on_request=True,
    dtype="float16",
)
_VLLM_IDS = {"return_token_ids": True, "return_tokens_as_token_ids": True}
VLLM = Dialect(
    "vllm",
    _USUAL_SETTINGS,
    in_completions=_VLLM_IDS,
    in_chats=_VLLM_IDS,
    without_the_cache=_new_cache_salt,
    is_untried=True,
)
SGLANG = Dialect(
    "sglang",
    _USUAL_SETTINGS,
    in_completions={"return_token_ids": True},
    in_chats={"return_token_ids": True, "return_meta_info": True},
    without_the_cache=_new_cache_salt,
    is_untried=True,
)
# trtllm-serve refuses a field that it does not know. It cuts a stop token off the ids unless it is told to include it.
TRTLLM_SERVE = Dialect(
    "trtllm-serve",
    _USUAL_SETTINGS,
    in_completions={"detokenize": False, "include_stop_str_in_output": True},
    in_chats={"include_stop_str_in_output": True},
    is_untried=True,
)

BY_OWNER = {"llamacpp": LLAMA_CPP, "vllm": VLLM, "sglang": SGLANG, "tensorrt_llm": TRTLLM_SERVE}
"""Each dialect by the `owned_by` in its server's list of models."""
