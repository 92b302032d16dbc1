"""The frames of a video file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from edgecl.errors import UnreadableError
from edgecl.packages import require
from edgecl.report import Report

SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg"})


def rate_hz(path: Path) -> float:
    """0 if the file does not tell."""
    return float(_open(path).get(require("cv2").CAP_PROP_FPS))


def frames(path: Path, report: Report) -> Iterator[Image.Image]:
    cv2, capture, count = require("cv2"), _open(path), 0
    try:
        stated = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
        while (result := capture.read())[0]:
            count += 1
            yield Image.fromarray(cv2.cvtColor(result[1], cv2.COLOR_BGR2RGB))
    finally:
        capture.release()
    if not count:
        raise UnreadableError("not a video that OpenCV can read")
    if count < 0.9 * stated:  # containers only estimate their length
        report.warn(f"{path} is cut short: read {count} of its {stated} frames")


def _open(path: Path) -> Any:
    # An absolute path, since FFmpeg would take a name like "rtsp:x.mp4" for an address.
    return require("cv2").VideoCapture(str(path.absolute()))
