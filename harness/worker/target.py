"""A backend with its options, and the command that starts its worker."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..config.named_backends import NamedBackend
from ..core.arithmetic import of_a_gpu
from ..core.hardware import COMPUTE_CAPABILITY, features_of_worker
from .backend import ONNX, SIMULATOR, Backend, Converter


@dataclass(frozen=True)
class Target:
    name: str
    backend: type[Backend]
    chosen: tuple[tuple[str, str], ...] = ()
    """The options that differ from their defaults, sorted, so that one configuration has one label."""
    named: NamedBackend | None = None
    preset: tuple[tuple[str, str], ...] = ()
    """The options that a named backend's entry sets."""
    is_given_converted: bool = False
    """Whether the models that it gets are those that its converter would make."""

    @property
    def converter(self) -> type[Converter] | None:
        return None if self.is_given_converted else self.backend.converter

    def takes_models_in(self, model_format: str) -> bool:
        return model_format in self.backend.model_formats or model_format == self.format == ONNX

    @cached_property
    def label(self) -> str:
        return _label(self.name, self.chosen)

    @cached_property
    def options(self) -> Mapping[str, str]:
        return _defaults(self.backend) | dict(self.preset) | dict(self.chosen)

    @cached_property
    def runs_as(self) -> str | None:
        """For a named backend, the label of the one that it stands for, whose tolerances and known issues it has."""
        return _label(self.backend.name, changed_options(self.options, _defaults(self.backend))) if self.named else None

    @property
    def command(self) -> Sequence[str]:
        """What starts its worker's Python; nothing if that is this one."""
        return self.named.command if self.named else ()

    @property
    def convert_command(self) -> Sequence[str]:
        return self.named.convert_command if self.named else ()

    @property
    def declared_versions(self) -> dict[str, str]:
        """What its results record beside what the worker reports, which cannot tell that it is emulated."""
        return {SIMULATOR: self.named.simulator} if self.named and self.named.simulator else {}

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label, self.runs_as) if self.runs_as else (self.label,)

    def with_options(self, **options: str) -> Target:
        return replace(
            self, chosen=changed_options({**self.options, **options}, _defaults(self.backend) | dict(self.preset))
        )

    @property
    def format(self) -> str:
        return self.backend.format_for(self.options)

    def arithmetic_names(self, versions: Mapping[str, str], cpu_features: Collection[str]) -> tuple[str, ...]:
        """The names of its device's arithmetic. Those in a named backend's entry replace the backend's own.

        `versions` are the worker's, and `cpu_features` those of the machine that started the run.
        """
        if self.named and self.named.arithmetic is not None:
            return self.named.arithmetic
        major, _, _ = versions.get(COMPUTE_CAPABILITY, "0").partition(".")
        own = self.backend.arithmetic_for(self.options, features_of_worker(versions, cpu_features))
        return (*of_a_gpu(int(major)), *own)


def _label(name: str, options: Iterable[tuple[str, str]]) -> str:
    return f"{name}:{','.join(f'{key}={value}' for key, value in options)}".removesuffix(":")


def _defaults(backend: type[Backend]) -> dict[str, str]:
    return {key: option.default for key, option in backend.options.items()}


def changed_options(options: Mapping[str, str], defaults: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    return tuple(sorted((key, value) for key, value in options.items() if value != defaults.get(key)))
