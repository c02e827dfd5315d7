"""A backend with its options, as written on the command line: `name:key=value,key=value`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..catalog.borrowed import BorrowedCase
from ..catalog.case import Case, Variant
from ..catalog.discovery import Catalog
from ..config.named_backends import NamedBackend
from ..core.errors import UsageError, unknown
from ..worker.backend import ONNX, SIMULATOR, Backend, Converter, Option

_SWITCH = {**dict.fromkeys(("true", "yes", "1"), "on"), **dict.fromkeys(("false", "no", "0"), "off")}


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
        return _label(self.backend.name, _changed(self.options, _defaults(self.backend))) if self.named else None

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
        return replace(self, chosen=_changed({**self.options, **options}, _defaults(self.backend) | dict(self.preset)))

    @property
    def format(self) -> str:
        return self.backend.format_for(self.options)

    def arithmetic_names(self, cpu_features: Collection[str]) -> tuple[str, ...]:
        """The names of its device's arithmetic. Those in a named backend's entry replace the backend's own."""
        if self.named and self.named.arithmetic is not None:
            return self.named.arithmetic
        return self.backend.arithmetic_for(self.options, cpu_features)

    def can_build(self, case: Case, variant: Variant, dtype: str) -> bool:
        if not self.backend.takes(dtype, self.options):
            return False
        if isinstance(case, BorrowedCase):
            return self._takes_borrowed(case)
        return case.builder(self.format, variant) is not None

    def _takes_borrowed(self, case: BorrowedCase) -> bool:
        if case.has_gradients and not self.backend.differentiates:
            return False
        if case.is_checked_by_eager_torch and self.backend.name == "torch":
            return False
        return case.model_format in (self.format, *self.backend.model_formats) or self.needs_an_export_of(case)

    def needs_an_export_of(self, case: BorrowedCase) -> bool:
        return self.format == ONNX and case.exporter is not None


def _label(name: str, options: Iterable[tuple[str, str]]) -> str:
    return f"{name}:{','.join(f'{key}={value}' for key, value in options)}".removesuffix(":")


def _defaults(backend: type[Backend]) -> dict[str, str]:
    return {key: option.default for key, option in backend.options.items()}


def _changed(options: Mapping[str, str], defaults: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    return tuple(sorted((key, value) for key, value in options.items() if value != defaults.get(key)))


def parse(text: str, catalog: Catalog, where: str = "") -> Target:
    name, _, written = text.partition(":")
    known = (*catalog.backends, *catalog.named)
    name = name.strip() if name.strip() in known else name.strip().lower()
    if name in catalog.backends:
        plain = Target(name, catalog.backends[name])
    elif name in catalog.named:
        named = catalog.named[name]
        base = parse(named.backend, replace(catalog, named={}), named.where)
        plain = Target(name, base.backend, named=named, preset=base.chosen)
    else:
        raise unknown("backend", name, known, where)
    target = replace(plain, chosen=_changed(_options(name, plain.backend, written, where), plain.options))
    try:
        target.backend.check_options(target.options)
    except ValueError as error:
        raise UsageError(f"{where or name}: {error}") from None
    return target


def _option(name: str, backend: type[Backend], key: str, where: str) -> Option:
    prefix = backend.option_prefix
    if prefix and key.startswith(prefix) and key != prefix:
        return Option("VALUE")
    if key not in backend.options:
        raise unknown(f"{name} option", key, [*backend.options, *([f"{prefix}KEY"] if prefix else [])], where)
    return backend.options[key]


def _options(name: str, backend: type[Backend], written: str, where: str) -> dict[str, str]:
    chosen: dict[str, str] = {}
    for pair in filter(None, map(str.strip, written.split(","))):
        key, equals, value = map(str.strip, pair.partition("="))
        if not equals and chosen and not _option(name, backend, next(reversed(chosen)), where).choices:
            raise UsageError(f"{where or name}: a comma starts the next option; join a list's items with +")
        option = _option(name, backend, key, where)
        if not equals or key in chosen:
            place = f"{where}: " if where else ""
            raise UsageError(f"{place}give {key} one value, as in {name}:{key}={option.default}")
        if option.choices:
            value = _SWITCH.get(value.lower(), value.lower()) if "on" in option.choices else value.lower()
            if value not in option.choices:
                raise unknown(f"value of {name}:{key}", value, option.choices, where)
        chosen[key] = value
    return chosen


def defaults(catalog: Catalog, with_slow: bool) -> list[Target]:
    return [
        parse(f"{name}:{options}", catalog)
        for name, backend in catalog.backends.items()
        if with_slow or not backend.slow
        for options in backend.by_default
    ]
