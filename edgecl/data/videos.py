"""The frames of a video file."""

from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from edgecl.errors import UnreadableError
from edgecl.packages import require
from edgecl.report import Report

SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg"})


def frames(path: Path, report: Report) -> Iterator[Image.Image]:
    cv2 = require("cv2")
    # An absolute path, since FFmpeg would take a name like "rtsp:x.mp4" for an address.
    capture, count = cv2.VideoCapture(str(path.absolute())), 0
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
