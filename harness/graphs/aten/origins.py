"""Finds the module and the source line from which an ATen call is made."""

from __future__ import annotations

import linecache
import sys
import traceback
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch

from ...core.model_details import Origin

_NOT_THE_USERS = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[2]}/", "<")


class Locator:
    def __init__(self, root: torch.nn.Module, generated: Mapping[tuple[str, int], Origin]) -> None:
        """`generated` has the origins of the lines of a source that opdiff wrote, by file name and line."""
        self._paths = {id(module): path for path, module in root.named_modules()}
        self._generated = generated
        self._forward: dict[int, Origin] = {}
        """By the number that autograd gave to the call's node."""

    def __call__(self) -> Origin:
        """A call of the backward pass has the origin of the one that it differentiates."""
        node = torch._C._current_autograd_node()
        if node is not None:
            return self._forward.get(node._sequence_nr(), Origin())
        origin = self._on_the_stack()
        self._forward.setdefault(torch.autograd._get_sequence_nr() - 1, origin)
        return origin

    def _on_the_stack(self) -> Origin:
        origin, path = Origin(), None
        for frame, line in traceback.walk_stack(sys._getframe()):
            file = frame.f_code.co_filename
            if (file, line) in self._generated:
                return self._generated[file, line]
            if frame.f_code.co_name == "model_outputs" and file.startswith(_NOT_THE_USERS):
                break
            if not origin.file and not file.startswith(_NOT_THE_USERS):
                origin = Origin(file=file, line=line, code=linecache.getline(file, line).strip())
            if path is None and frame.f_code.co_name == "_call_impl":
                path = self._paths.get(id(frame.f_locals["self"]))
            if origin.file and path is not None:
                break
        return replace(origin, module=path or "")
