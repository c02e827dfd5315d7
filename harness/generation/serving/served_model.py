"""What a server's list of models says: which server it is, and how the model is stored."""

from __future__ import annotations

import re
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from ..steps import Storage

_USUAL_SETTINGS = {"repetition_penalty": "repetition_penalty", "min_new_tokens": "min_tokens"}
_BITS_IN_A_NAME = re.compile(r"(?<![a-z0-9])(?:(?P<gguf>i?q)|int|w|(?:nv|mx)?fp)(?P<bits>[2-8])(?!\d)", re.IGNORECASE)
_BITS_SPELT_OUT = re.compile(r"(?<![a-z0-9])([2-8])[-_]?bit", re.IGNORECASE)
_FOUR_BIT_METHODS = re.compile(r"(?<![a-z])(awq|gptq|nf4)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Dialect:
    """What one server takes beyond OpenAI's API. docs/serving.md says which versions these were read from."""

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


class _Sizes(msgspec.Struct):
    n_params: int = 0
    size: int = 0


class ServedModel(msgspec.Struct):
    """One entry of the server's list of models."""

    id: str
    owned_by: str | None = None
    root: str | None = None
    meta: _Sizes | None = None

    @property
    def dialect(self) -> Dialect:
        return BY_OWNER.get(self.owned_by or "", PLAIN)

    @property
    def _file_names(self) -> str:
        return " ".join(name.rpartition("/")[2] for name in (self.id, self.root or ""))

    @property
    def stated_storage(self) -> Storage | None:
        if self.meta and self.meta.n_params and self.meta.size:
            return Storage(8 * self.meta.size / self.meta.n_params, is_gguf=True)
        return None

    @property
    def storage(self) -> Storage | None:
        """The size of its weights as the server states it, or as a name such as Q4_K_M, FP8 or AWQ suggests."""
        if self.stated_storage:
            return self.stated_storage
        if found := _BITS_IN_A_NAME.search(self._file_names):
            return Storage(int(found["bits"]), is_gguf=bool(found["gguf"]))
        if found := _BITS_SPELT_OUT.search(self._file_names):
            return Storage(int(found[1]))
        return Storage(4) if _FOUR_BIT_METHODS.search(self._file_names) else None

    def likely_dtype(self, saved_dtype: str) -> str:
        return "bfloat16" if "bf16" in self._file_names.lower() else self.dialect.dtype or saved_dtype
