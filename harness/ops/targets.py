"""Reads a backend as it is written on the command line, `name:key=value,key=value`, and says which cases it takes."""

from __future__ import annotations

from dataclasses import replace

from ..core.errors import UsageError, unknown
from ..worker.backend import ONNX, Backend, Option
from ..worker.target import Target, changed_options
from .borrowed import BorrowedCase
from .case import Case, Variant
from .discovery import Catalog

_SWITCH = {**dict.fromkeys(("true", "yes", "1"), "on"), **dict.fromkeys(("false", "no", "0"), "off")}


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
    target = replace(plain, chosen=changed_options(_options(name, plain.backend, written, where), plain.options))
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


def can_build(target: Target, case: Case, variant: Variant, dtype: str) -> bool:
    if not target.backend.takes(dtype, target.options):
        return False
    if isinstance(case, BorrowedCase):
        return _takes_borrowed(target, case)
    return case.builder(target.format, variant) is not None


def _takes_borrowed(target: Target, case: BorrowedCase) -> bool:
    if case.has_gradients and not target.backend.differentiates:
        return False
    if case.is_checked_by_eager_torch and target.backend.name == "torch":
        return False
    return case.model_format in (target.format, *target.backend.model_formats) or needs_an_export(target, case)


def needs_an_export(target: Target, case: BorrowedCase) -> bool:
    return target.format == ONNX and case.exporter is not None
