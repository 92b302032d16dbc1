"""Packages that only some commands need, imported when they do."""

import importlib
from typing import Any

from edgecl.errors import EdgeclError

REMEDIES = {
    "onnx": "pip install onnx",
    "onnxruntime": "pip install onnxruntime, or on a Jetson the onnxruntime-gpu wheel for its JetPack",
    "tensorrt": "pip install tensorrt, or on a Jetson apt install python3-libnvinfer and use a venv with --system-site-packages",
    "cuda.bindings.runtime": "pip install cuda-python, in the version of your CUDA (12.6.2 or later)",
    "cv2": "pip install opencv-python-headless, or on a Jetson use a venv with --system-site-packages",
}


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise EdgeclError(f"this needs {module}, which cannot be imported ({error}): {REMEDIES[module]}.") from error
