"""What a server says of the model that it serves."""

from __future__ import annotations

import re

import msgspec

from ..steps import Storage
from . import dialects
from .dialects import Dialect

_BITS_IN_A_NAME = re.compile(r"(?<![a-z0-9])(?:(?P<gguf>i?q)|int|w|(?:nv|mx)?fp)(?P<bits>[2-8])(?!\d)", re.IGNORECASE)
_BITS_SPELT_OUT = re.compile(r"(?<![a-z0-9])([2-8])[-_]?bit", re.IGNORECASE)
_FOUR_BIT_METHODS = re.compile(r"(?<![a-z])(awq|gptq|nf4)(?![a-z])", re.IGNORECASE)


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
        return dialects.BY_OWNER.get(self.owned_by or "", dialects.PLAIN)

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
