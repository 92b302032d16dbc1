"""What torch can do on this machine."""

import functools

import torch

from edgecl.memory import available_bytes, resident_bytes


def training_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it. Emulated, it is several times slower than FP32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    return torch.bfloat16 if native else torch.float32


def limit_gpu(allowed: int) -> float:
    """Hold torch to so many bytes, or to the calling program's limit if that is lower. Returns that limit's share."""
    share: float = getattr(torch.cuda, "get_per_process_memory_fraction", lambda: 1.0)()  # torch 2.5 cannot tell
    torch.cuda.set_per_process_memory_fraction(min(share, allowed / torch.cuda.mem_get_info()[1]))
    return share


@functools.cache
def start_gpu(device: torch.device) -> int:
    """Start CUDA, and return the memory which that took outside this process's resident set, as it does on a Jetson."""
    if device.type != "cuda":
        return 0
    available, resident = available_bytes(), resident_bytes()
    probe = torch.ones(1, 8, 8, 8, device=device, dtype=training_dtype(device))
    torch.nn.functional.conv2d(probe, probe @ probe).item()  # loads cuDNN and cuBLAS
    return max(0, available - available_bytes() - (resident_bytes() - resident))
