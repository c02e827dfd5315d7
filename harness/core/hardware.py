"""This machine, as far as results depend on it."""

from __future__ import annotations

import os
import platform
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

_X86 = (
    *("x86_64", "avx", "avx2", "avx_vnni", "avx512f", "avx512_vnni", "avx512_bf16", "avx512_fp16"),
    *("amx_bf16", "amx_int8", "amx_fp16"),
)
_ARM = ("aarch64", "asimdhp", "asimddp", "i8mm", "bf16", "sve")
CPU_FEATURES = (*_X86, *_ARM)
CPU_NAME, FEATURES = "cpu", "cpu-features"
COMPUTE_CAPABILITY = "compute-capability"


def architecture_features(features: Collection[str]) -> tuple[str, ...]:
    """Every feature that a CPU of the same architecture as this one may have."""
    return next((family for family in (_X86, _ARM) if family[0] in features), ())


@cache
def _cpuinfo() -> dict[str, str]:
    path = Path("/proc/cpuinfo")
    first = path.read_text().partition("\n\n")[0] if path.exists() else ""
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first.splitlines())}


def cpu_name() -> str:
    return _cpuinfo().get("model name") or platform.processor() or platform.machine()


@cache
def cpu_features() -> tuple[str, ...]:
    """The architecture and the vector units by which runtimes choose their kernels."""
    flags = {*_cpuinfo().get("flags", "").split(), *_cpuinfo().get("Features", "").split()}
    flags.add(platform.machine().replace("arm64", "aarch64"))
    return tuple(feature for feature in CPU_FEATURES if feature in flags)


def cpu_description() -> dict[str, str]:
    """This CPU, as the results of a worker on another machine record it among their versions."""
    return {CPU_NAME: cpu_name(), FEATURES: " ".join(cpu_features())}


def features_of_worker(versions: Mapping[str, str], here: Collection[str]) -> Collection[str]:
    """The features of the CPU on which a result was computed. `here` are those of the machine that started the run."""
    return versions[FEATURES].split() if FEATURES in versions else here


def gpus() -> list[str]:
    """The NVIDIA devices that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    devices = list(Path("/dev").glob("nvidia[0-9]*"))
    every = ",".join(str(index) for index in range(len(devices)))
    return [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", every).split(",") if name.strip()]


def available_memory() -> int:
    """In bytes: what the machine has free, or less under a container's or the process's own limit."""
    import resource

    import psutil

    limits = [psutil.virtual_memory().available, resource.getrlimit(resource.RLIMIT_AS)[0]]
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (written := container.read_text().strip()).isdecimal():
        limits.append(int(written))
    return min(limit for limit in limits if limit > 0)
