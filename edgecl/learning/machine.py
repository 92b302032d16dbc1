"""What this machine has: memory, under any cgroup limit, and a fast number format."""

import ctypes
import functools
import resource
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import torch

CGROUPS, OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def training_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it. Emulated, it is several times slower than FP32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    return torch.bfloat16 if native else torch.float32


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def most_resident_bytes() -> int:
    """The kernel's own high-water mark, which misses no spike."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def available_bytes() -> int:
    """What this process could still take before the machine, or a cgroup above it, runs out."""
    return min([psutil.virtual_memory().available, *_cgroup_headroom()])


@functools.cache
def start_gpu(device: torch.device) -> int:
    """Start CUDA, and return the memory which that took outside this process's resident set, as it does on a Jetson."""
    if device.type != "cuda":
        return 0
    available, resident = available_bytes(), resident_bytes()
    probe = torch.ones(1, 8, 8, 8, device=device, dtype=training_dtype(device))
    torch.nn.functional.conv2d(probe, probe @ probe).item()  # loads cuDNN and cuBLAS
    return max(0, available - available_bytes() - (resident_bytes() - resident))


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
