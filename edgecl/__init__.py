"""Teach a robot something new, on the robot, in seconds. Start with `Model`."""

from edgecl.errors import (
    BusyError,
    DamagedModelError,
    EdgeclError,
    ExportError,
    InputError,
    RegressionError,
    StaleEngineError,
)
from edgecl.loading import load
from edgecl.model import Model
from edgecl.results import Evaluation, Export, Lesson, Prediction, Status, Version

__all__ = [
    "BusyError",
    "DamagedModelError",
    "EdgeclError",
    "Evaluation",
    "Export",
    "ExportError",
    "InputError",
    "Lesson",
    "Model",
    "Prediction",
    "RegressionError",
    "StaleEngineError",
    "Status",
    "Version",
    "load",
]
