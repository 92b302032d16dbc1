"""Teach a robot something new, on the robot, in seconds. Start with `Model`."""

from typing import TYPE_CHECKING

from edgecl.errors import (
    BusyError,
    DamagedModelError,
    EdgeclError,
    ExportError,
    InputError,
    RegressionError,
    StaleEngineError,
)
from edgecl.results import Evaluation, Export, Forgotten, Installation, Lesson, Pack, Prediction, Status, Version

if TYPE_CHECKING:
    from edgecl.loading import load
    from edgecl.model import Model

__all__ = [
    "BusyError",
    "DamagedModelError",
    "EdgeclError",
    "Evaluation",
    "Export",
    "ExportError",
    "Forgotten",
    "InputError",
    "Installation",
    "Lesson",
    "Model",
    "Pack",
    "Prediction",
    "RegressionError",
    "StaleEngineError",
    "Status",
    "Version",
    "load",
]


def __getattr__(name: str) -> object:
    """These two bring in NumPy and Pillow, which `edgecl --help` should not wait for."""
    if name not in ("Model", "load"):
        raise AttributeError(f"module 'edgecl' has no attribute {name!r}")
    from edgecl import loading

    return getattr(loading, name)
