"""Runs TensorRT engines through Polygraphy's runner."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..core.tensor import Tensor, storage
from ..worker.backend import Node, Program
from ._tensorrt_build import TYPES, Definition
from ._tensorrt_profile import Profile

_DTYPES = {name: dtype for dtype, name in TYPES.items()}


class LoadedEngine:
    """Tensors go in and come out as raw bytes, since Polygraphy can hold bfloat16 only in torch tensors."""

    def __init__(self, runner: Any, profile: Profile, layers: list[Node]) -> None:
        self.runner = runner
        self.profile = profile
        self.layers = layers
        runner.activate()

    def _dtype_of(self, name: str) -> str:
        own_name: str = self.runner.engine.get_tensor_dtype(name).name
        return _DTYPES.get(own_name, own_name)

    def run(self, inputs: Mapping[str, Tensor], outputs: Sequence[str]) -> list[Tensor]:
        for name, tensor in inputs.items():
            if tensor.dtype != self._dtype_of(name):
                raise RuntimeError(f"the engine takes {name} as {self._dtype_of(name)}, not as {tensor.dtype}")
        feed = {name: tensor.array for name, tensor in inputs.items()}
        results = self.runner.infer(feed, check_inputs=False, return_raw_buffers=True)
        return [self._tensor(results[name], self._dtype_of(name)) for name in outputs]

    @staticmethod
    def _tensor(raw: Any, dtype: str) -> Tensor:
        own_bytes = raw.array.copy()  # the runner reuses its buffers
        return Tensor(dtype, own_bytes.view(storage(dtype)).reshape(tuple(raw.shape)))

    def close(self) -> None:
        self.runner.deactivate()


class RebuildingProgram(Program):
    """One network, and an engine that is built anew whenever the inputs lie outside its profile."""

    def __init__(self, definition: Definition, names: Sequence[str], build: Callable[[Profile], LoadedEngine]) -> None:
        self.definition = definition
        self.names = names
        self.build = build
        self.engine: LoadedEngine | None = None

    def engine_for(self, needed: Profile) -> LoadedEngine:
        if self.engine is None or not self.engine.profile.admits(needed):
            profile = self.engine.profile.widened_to(needed) if self.engine else needed
            self.close()  # the GPU may have room for only one
            self.engine = self.build(profile)
        return self.engine

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        given = {name: tensor for name, tensor in zip(self.names, inputs) if name in self.definition.inputs}
        return self.engine_for(self.definition.profile_of(given)).run(given, self.definition.outputs)

    def nodes(self, inputs: Sequence[Tensor]) -> list[Node]:
        assert self.engine
        return self.engine.layers

    def close(self) -> None:
        if self.engine:
            self.engine.close()
            self.engine = None
