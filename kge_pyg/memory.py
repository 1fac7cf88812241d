"""Measure the memory that this process can still allocate, and reject a job that needs more."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

from kge_pyg.errors import InputError

_PROCESS_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


class _CgroupLayout(NamedTuple):
    """The file names of the memory controller in one version of cgroups."""

    mount_directory: str
    limit_file: str
    usage_file: str
    page_cache_keys: tuple[str, str]


_CGROUP_V1 = _CgroupLayout(
    "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
)
_CGROUP_V2 = _CgroupLayout("", "memory.max", "memory.current", ("active_file", "inactive_file"))


def get_free_memory() -> int:
    """Return the number of bytes that this process can still allocate.

    It is the minimum of the host's available memory, the headroom of the process's cgroup (v1 or v2) and of
    each ancestor group, and the headroom under `RLIMIT_AS` and `RLIMIT_DATA`.
    """
    return max(0, min([psutil.virtual_memory().available, *_iterate_limit_headrooms()]))


def require_memory(byte_count: float, job: str, advice: str, *, free_bytes: int | None = None) -> None:
    """Raise an `InputError` if `byte_count` bytes cannot be allocated.

    >>> require_memory(3e12, "Training", "Decrease dim.", free_bytes=2_500_000_000)
    Traceback (most recent call last):
    kge_pyg.errors.InputError: Training needs about 3.0 TB of memory, but 2.5 GB is free. Decrease dim.

    Args:
        byte_count: The estimated peak allocation of the job, beyond what the process already holds.
        job: The subject of the message, such as "Training".
        advice: Instructions on how to reduce the allocation.
        free_bytes: The memory to compare with, such as a GPU's. The default is `get_free_memory()`.
    """
    if free_bytes is None:
        free_bytes = get_free_memory()
    if byte_count > free_bytes:
        needed, free = format_bytes(byte_count), format_bytes(free_bytes)
        raise InputError(f"{job} needs about {needed} of memory, but {free} is free. {advice}")


def format_bytes(byte_count: float) -> str:
    """Format a size in MB, GB or TB.

    >>> format_bytes(420_000_000), format_bytes(2.5e15)
    ('420.0 MB', '2,500.0 TB')
    """
    exponent = 12 if byte_count >= 1e12 else 9 if byte_count >= 1e9 else 6
    return f"{byte_count / 10**exponent:,.1f} {'MGT'[exponent // 3 - 2]}B"


def _iterate_limit_headrooms() -> Iterator[int]:
    """Yield the unused bytes under each resource limit and each cgroup limit. Only Linux has them."""
    if not psutil.LINUX:
        return
    process = psutil.Process()
    usage = process.memory_info()
    for resource, used_bytes in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
        if (soft_limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
            yield soft_limit - used_bytes
    for directory, layout in _iterate_cgroup_directories():
        with suppress(OSError, ValueError):  # The group has no limit file, or its limit is "max".
            limit = int((directory / layout.limit_file).read_text())
            yield limit - _read_cgroup_usage(directory, layout)


def _iterate_cgroup_directories() -> Iterator[tuple[Path, _CgroupLayout]]:
    """Yield the process's groups and their ancestors. In a container the root is the container's group."""
    with suppress(OSError):
        for line in _PROCESS_CGROUPS.read_text().splitlines():
            _, controllers, group_path = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                layout, group = _CGROUP_V1 if controllers else _CGROUP_V2, PurePosixPath(group_path[1:])
                for ancestor in (group, *group.parents):
                    yield _CGROUP_ROOT / layout.mount_directory / ancestor, layout


def _read_cgroup_usage(directory: Path, layout: _CgroupLayout) -> int:
    """Return the group's usage without its page cache, which the kernel reclaims on demand."""
    used_bytes = 0
    with suppress(OSError):
        used_bytes = int((directory / layout.usage_file).read_text())
        counters = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
        used_bytes -= sum(int(counters.get(key, 0)) for key in layout.page_cache_keys)
    return max(0, used_bytes)
