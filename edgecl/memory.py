"""The memory that this process holds, and what it could still take under any cgroup limit."""

import ctypes
import resource
import sys
from contextlib import suppress
from pathlib import Path

import psutil

CGROUPS, OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def most_resident_bytes() -> int:
    """The kernel's own high-water mark, which misses no spike."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def available_bytes() -> int:
    """What this process could still take before the machine, or a cgroup above it, runs out."""
    return min([psutil.virtual_memory().available, *_cgroup_headroom()])


def release_freed_memory() -> None:
    """glibc holds on to freed memory, where it still counts against the budget."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _cgroup_headroom() -> list[int]:
    headroom = []
    for line in OWN_CGROUP.read_text().splitlines() if OWN_CGROUP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers:  # version 2
            root, limits, held = CGROUPS, ["memory.max", "memory.high"], "anon"
        elif "memory" in controllers.split(","):
            root, limits, held = CGROUPS / "memory", ["memory.limit_in_bytes"], "total_rss"
        else:
            continue
        group = Path(name.lstrip("/"))
        for folder in (root / part for part in (group, *group.parents)):
            for limit in limits:
                with suppress(OSError, ValueError, KeyError):  # absent, or "max"
                    use = dict(entry.split() for entry in (folder / "memory.stat").read_text().splitlines())
                    headroom.append(int((folder / limit).read_text()) - int(use[held]))
    return headroom
