"""The outputs in whatever a torch function returns. Reproductions hold a copy of this file, so it needs only torch."""

import dataclasses
import inspect
from collections import deque
from collections.abc import Iterator, Mapping
from types import ModuleType, NoneType, SimpleNamespace
from typing import Any, NamedTuple

import torch


class Leaf(NamedTuple):
    name: str
    """The keys and fields that lead to it, such as `hidden_states.0`. It is empty if places alone do."""
    value: Any
    is_an_attribute: bool
    """Whether it lies in an object that is no container, such as a cache."""


def _parts_of(value: Any) -> Mapping[Any, Any] | None:
    """A container's items, by their keys, fields or places."""
    if isinstance(value, Mapping):
        return {str(key): item for key, item in value.items()}
    if isinstance(value, (tuple, list, deque)):
        return dict(zip(getattr(value, "__match_args__", None) or range(len(value)), value))
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None


def _attributes_of(value: Any) -> Mapping[str, Any]:
    is_code = isinstance(value, (torch.nn.Module, type, ModuleType)) or inspect.isroutine(value)
    if is_code or isinstance(value, (int, float, str, NoneType)):
        return {}
    slots = [name for name, member in inspect.getmembers(type(value)) if inspect.ismemberdescriptor(member)]
    return {name: getattr(value, name, None) for name in (*slots, *getattr(value, "__dict__", ()))}


def _is_an_array(value: Any) -> bool:
    holds_text = getattr(getattr(value, "dtype", None), "kind", "") in ("O", "S", "U")
    return hasattr(type(value), "__array__") and not holds_text


def _leaves(value: Any, path: tuple[str, ...], is_an_attribute: bool, above: tuple[Any, ...]) -> Iterator[Leaf]:
    is_a_result = isinstance(value, (int, float, complex)) and not is_an_attribute  # a cache's numbers are settings
    if _is_an_array(value) or is_a_result:
        yield Leaf(".".join(path), value, is_an_attribute)
    elif not any(value is container for container in above):
        parts = _parts_of(value)
        for key, item in (_attributes_of(value) if parts is None else parts).items():
            own_path = (*path, str(key)) if path or isinstance(key, str) else ()
            yield from _leaves(item, own_path, is_an_attribute or parts is None, (*above, value))


def leaves_of(returned: Any) -> list[Leaf]:
    """Each tensor, array and number, in the order in which they are stored."""
    return list(_leaves(returned, (), False, ()))
