"""The adapter on which WebGPU shaders run: a GPU if the machine has one, and otherwise a software driver."""

from __future__ import annotations

import ctypes
import os
import sys
from pathlib import Path

from ..worker.backend import GPU, SIMULATOR, Unavailable

SOFTWARE_VULKAN = Path(sys.prefix, "software-vulkan")
"""Where `make simulators` puts Mesa's lavapipe and a loader."""

_LOADER = "libvulkan.so.1"
_INSTANCE_CREATE_INFO = 1
_INTEGRATED, _DISCRETE, _VIRTUAL, _CPU = 1, 2, 3, 4
_BEST_FIRST = (_DISCRETE, _INTEGRATED, _VIRTUAL, _CPU)
_MOST_ADAPTERS = 64


class _InstanceInfo(ctypes.Structure):
    _fields_ = [("type", ctypes.c_uint32), ("unset", ctypes.c_void_p * 7)]


class _Properties(ctypes.Structure):
    _fields_ = [
        ("versions_and_ids", ctypes.c_uint32 * 4),
        ("kind", ctypes.c_uint32),
        ("name", ctypes.c_char * 256),
        ("limits", ctypes.c_uint64 * 128),
    ]


def _best_adapter(loader: ctypes.CDLL) -> dict[str, str] | None:
    """The adapter that WebGPU takes when it is asked for performance."""
    instance = ctypes.c_void_p()
    if loader.vkCreateInstance(ctypes.byref(_InstanceInfo(_INSTANCE_CREATE_INFO)), None, ctypes.byref(instance)):
        return None
    count, devices = ctypes.c_uint32(_MOST_ADAPTERS), (ctypes.c_void_p * _MOST_ADAPTERS)()
    if loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), devices) < 0:
        count.value = 0
    names: dict[int, str] = {}
    for device in devices[: count.value]:
        properties = _Properties()
        loader.vkGetPhysicalDeviceProperties(ctypes.c_void_p(device), ctypes.byref(properties))
        names.setdefault(properties.kind, properties.name.decode())
    loader.vkDestroyInstance(instance, None)
    best = next((kind for kind in _BEST_FIRST if kind in names), None)
    if best == _CPU:
        return {GPU: names[_CPU], SIMULATOR: "a software Vulkan driver"}
    return None if best is None else {GPU: names[best]}


def _loader() -> ctypes.CDLL | None:
    """A runtime that asks for the loader by its name later gets this one."""
    for path in (_LOADER, SOFTWARE_VULKAN / "lib" / _LOADER):
        try:
            return ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
        except OSError:
            continue
    return None


def choose_adapter() -> dict[str, str]:
    """Describes it as a result's versions do. Call it before the runtime starts.

    A driver that the user has named in Vulkan's own variables is kept.
    """
    if sys.platform != "linux":
        return {GPU: "the system's default adapter"}
    loader = _loader()
    adapter = _best_adapter(loader) if loader else None
    is_users_choice = "VK_DRIVER_FILES" in os.environ or "VK_ICD_FILENAMES" in os.environ
    lavapipe = next(SOFTWARE_VULKAN.glob("share/vulkan/icd.d/lvp_icd*.json"), None)
    if loader and lavapipe and not is_users_choice and (adapter is None or SIMULATOR in adapter):
        os.environ["VK_DRIVER_FILES"] = str(lavapipe)  # a distribution's own software driver may be too old
        adapter = _best_adapter(loader)
    if adapter is None:
        raise Unavailable("Vulkan finds no GPU and no software driver; make simulators installs one")
    return adapter
