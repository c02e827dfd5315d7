"""The GPU, as the CUDA driver describes it."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass

from ..core.hardware import COMPUTE_CAPABILITY
from ..worker.backend import Unavailable, Unsupported

_COMPUTE_CAPABILITY_MAJOR, _COMPUTE_CAPABILITY_MINOR = 75, 76
_NEEDS = {"bfloat16": (8, 0), "float8": (8, 9)}


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]
    driver: str

    @property
    def versions(self) -> dict[str, str]:
        return {"gpu": self.name, COMPUTE_CAPABILITY: "{}.{}".format(*self.capability), "cuda-driver": self.driver}

    def require(self, dtype: str) -> None:
        if self.capability < _NEEDS.get(dtype, (0, 0)):
            needed, own = ("{}.{}".format(*pair) for pair in (_NEEDS[dtype], self.capability))
            raise Unsupported(f"{dtype} needs compute capability {needed}, and the {self.name} has {own}")


def first_gpu() -> Gpu:
    """The first of CUDA_VISIBLE_DEVICES. Runtimes list CUDA as available without one, so this asks the driver."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise Unavailable("no NVIDIA driver is installed") from None
    device, major, minor, version = (ctypes.c_int() for _ in range(4))
    name = ctypes.create_string_buffer(256)
    status = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _COMPUTE_CAPABILITY_MAJOR, device)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), _COMPUTE_CAPABILITY_MINOR, device)
        or driver.cuDriverGetVersion(ctypes.byref(version))
    )
    if status:
        raise Unavailable(f"the NVIDIA driver finds no usable GPU (CUDA error {status})")
    return Gpu(name.value.decode(), (major.value, minor.value), f"{version.value // 1000}.{version.value % 1000 // 10}")
