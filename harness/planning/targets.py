"""A backend with its options, as written on the command line: `name:key=value,key=value`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ..catalog.discovery import Catalog
from ..catalog.exact import FLUSH_TO_ZERO
from ..errors import UsageError, unknown
from ..worker.backend import Backend

_SWITCH = {**dict.fromkeys(("true", "yes", "1"), "on"), **dict.fromkeys(("false", "no", "0"), "off")}


@dataclass(frozen=True)
class Target:
    name: str
    backend: type[Backend]
    chosen: tuple[tuple[str, str], ...] = ()
    """The options that differ from their defaults, sorted, so that one configuration has one label."""

    @property
    def label(self) -> str:
        return self.name + (":" if self.chosen else "") + ",".join(f"{key}={value}" for key, value in self.chosen)

    @property
    def options(self) -> Mapping[str, str]:
        return {key: option.default for key, option in self.backend.options.items()} | dict(self.chosen)

    @property
    def format(self) -> str:
        return self.backend.format

    @property
    def conventions(self) -> tuple[str, ...]:
        """What decides which of an op's open results it may give."""
        return (self.format, FLUSH_TO_ZERO) if self.backend.flushes_subnormals else (self.format,)


def parse(text: str, catalog: Catalog, where: str = "") -> Target:
    name, _, written = text.partition(":")
    name = name.strip() if name.strip() in catalog.backends else name.strip().lower()
    if name not in catalog.backends:
        raise unknown("backend", name, catalog.backends, where)
    backend = catalog.backends[name]
    chosen = {}
    for pair in filter(None, map(str.strip, written.split(","))):
        key, equals, value = map(str.strip, pair.partition("="))
        if key not in backend.options:
            raise unknown(f"{name} option", key, backend.options, where)
        option = backend.options[key]
        if not equals or key in chosen:
            raise UsageError(
                f"{where + ': ' if where else ''}give {key} one value, as in {name}:{key}={option.default}"
            )
        if option.choices:
            value = _SWITCH.get(value.lower(), value.lower()) if "on" in option.choices else value.lower()
            if value not in option.choices:
                raise unknown(f"value of {name}:{key}", value, option.choices, where)
        chosen[key] = value
    return Target(name, backend, tuple(sorted((k, v) for k, v in chosen.items() if v != backend.options[k].default)))


def defaults(catalog: Catalog, with_slow: bool) -> list[Target]:
    return [
        parse(f"{name}:{options}", catalog)
        for name, backend in catalog.backends.items()
        if with_slow or not backend.slow
        for options in backend.by_default
    ]
