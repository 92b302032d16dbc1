"""`edgecl doctor`: what this machine has, what clashes, and how to fix it."""

import grp
import json
import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import psutil

from edgecl.packages import REMEDIES, opt_out_of_telemetry
from edgecl.results import Checkup, Finding
from edgecl.units import show_bytes

ROOT = Path("/")
DEVICES = {
    "GPU devices": ("nvidia[0-9]*", "nvmap", "nvgpu/*/ctrl"),
    "cameras": ("video[0-9]*",),
    "serial ports": ("ttyUSB*", "ttyACM*", "ttyTHS*"),
}
# Expressions for a version and the accelerators on offer. Calling NumPy from torch shows an ABI clash.
PROBES = {
    "torch": "torch.__version__, "
    "torch.ones(1).numpy() and torch.cuda.is_available() and [torch.cuda.get_device_name()]",
    "onnxruntime": "onnxruntime.__version__, onnxruntime.get_available_providers()",
    **{module: f"{module}.__version__, []" for module in ("numpy", "onnx", "tensorrt", "cv2")},
    "cuda.bindings.runtime": "cuda.bindings.__version__, []",
}
OPTIONAL = {"tensorrt": "engines", "cuda.bindings.runtime": "engines", "cv2": "video files and cameras"}
JETSON_TORCH = "install NVIDIA's torch for this JetPack, and make the venv with --system-site-packages"


def examine() -> Checkup:
    opt_out_of_telemetry()
    is_jetson = (ROOT / "etc/nv_tegra_release").exists()
    has_gpu = is_jetson or bool(_device_files("GPU devices"))
    packages = (_package(module, is_jetson=is_jetson, has_gpu=has_gpu) for module in PROBES)
    return Checkup((*_board(), *packages, *_clashes(), *map(_devices, DEVICES)))


def probe(module: str) -> tuple[str, list[str] | None]:
    """Asked in a process of its own, since a broken build may crash. Raises ImportError with its last words."""
    script = f"import json, {module}; print(json.dumps([{PROBES[module]}]))"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    if result.returncode:
        raise ImportError((result.stderr.strip() or f"it crashes with code {result.returncode}").splitlines()[-1])
    version, accelerators = json.loads(result.stdout.splitlines()[-1])
    return version, accelerators or None


def installed(distribution: str) -> bool:
    return any(metadata.distributions(name=distribution))


def _board() -> Iterator[Finding]:
    board = f"{platform.system()} on {platform.machine()}"
    with suppress(OSError):
        board = (ROOT / "proc/device-tree/model").read_text().strip("\0\n")
    yield Finding("board", board)
    with suppress(OSError):
        yield Finding("Jetson Linux", (ROOT / "etc/nv_tegra_release").read_text().partition(", GCID")[0].strip("# \n"))
    memory = psutil.virtual_memory()
    yield Finding("memory", f"{show_bytes(memory.available)} available of {show_bytes(memory.total)}")
    yield Finding("python", platform.python_version())


def _package(module: str, *, is_jetson: bool, has_gpu: bool) -> Finding:
    try:
        version, accelerators = probe(module)
    except ImportError as error:
        is_absent = f"No module named '{module.partition('.')[0]}'" in str(error)
        if "numpy" in str(error).lower() and module != "numpy":
            return Finding(module, str(error), "it was built for NumPy 1: pip install 'numpy<2'", is_problem=True)
        fix = JETSON_TORCH if module == "torch" and is_jetson else REMEDIES.get(module, f"pip install {module}")
        if module in OPTIONAL:
            return Finding(
                module, "not installed" if is_absent else str(error), f"for {OPTIONAL[module]}: {fix}", not is_absent
            )
        return Finding(module, "not installed" if is_absent else str(error), fix, is_problem=True)

    if module == "torch":
        if has_gpu and not accelerators:
            fix = JETSON_TORCH if is_jetson else "install a CUDA build of torch that this driver supports"
            return Finding(module, f"{version}, which cannot use this machine's GPU", fix, is_problem=True)
        return Finding(module, f"{version}, on {accelerators[0] if accelerators else 'the CPU'}")
    if module == "onnxruntime":
        on_gpu = "CUDAExecutionProvider" in (accelerators or ())
        fix = "to run ONNX files on the GPU, replace it with onnxruntime-gpu"
        return Finding(
            module, f"{version}, built {'with' if on_gpu else 'without'} CUDA", fix if has_gpu and not on_gpu else None
        )
    if module == "tensorrt" and tuple(map(int, version.split(".")[:2])) < (10, 3):
        return Finding(
            module, f"{version}, and engines need 10.3 or later", "upgrade to JetPack 6.1 or later", is_problem=True
        )
    return Finding(module, version)


def _clashes() -> Iterator[Finding]:
    for first, second in (("onnxruntime", "onnxruntime-gpu"), ("opencv-python-headless", "opencv-python")):
        if installed(first) and installed(second):
            fix = f"pip uninstall {first} {second}, then install only {second}"
            yield Finding(
                f"{first} packages", f"{first} and {second} overwrite each other's files", fix, is_problem=True
            )


def _device_files(kind: str) -> list[Path]:
    return sorted(path for pattern in DEVICES[kind] for path in (ROOT / "dev").glob(pattern))


def _devices(kind: str) -> Finding:
    paths = _device_files(kind)
    if forbidden := [path for path in paths if not os.access(path, os.R_OK | os.W_OK)]:
        group = grp.getgrgid(forbidden[0].stat().st_gid).gr_name
        fix = (
            f"sudo usermod -aG {group} $USER, then log in again"
            if group != "root"
            else "add a udev rule that gives them to a group of yours"
        )
        return Finding(kind, f"no permission for {', '.join(map(str, forbidden))}", fix, is_problem=True)
    return Finding(kind, ", ".join(map(str, paths)) or "none")
