"""Frames from a V4L2 device, a network stream or a GStreamer pipeline, through OpenCV."""

import os
import re
from pathlib import Path
from typing import Any

from PIL import Image

from edgecl.errors import InputError
from edgecl.packages import require
from edgecl.sensors.sensor import LONGEST_READ_S, Frame, SensorError, forbidden

CSI = "nvarguscamerasrc sensor-id={} ! nvvidconv ! video/x-raw,format=BGRx ! videoconvert ! video/x-raw,format=BGR"
SINK = "appsink drop=true max-buffers=1"


def route(address: str) -> tuple[str, str]:
    """The name of OpenCV's back end for a camera, and what to hand it."""
    if csi := re.fullmatch(r"csi:(\d+)", address):
        return "CAP_GSTREAMER", f"{CSI.format(csi[1])} ! {SINK}"
    if re.match(r"(rtsps?|https?)://", address):
        return "CAP_FFMPEG", address
    if address.startswith("/"):
        return "CAP_V4L2", address
    if "!" in address:
        return "CAP_GSTREAMER", address if "appsink" in address else f"{address} ! {SINK}"
    raise InputError(
        f"{public(address)!r} is not a device such as /dev/video0, csi:0, an rtsp:// or http:// address, "
        "or a GStreamer pipeline. A file goes under `replay`."
    )


def require_support(address: str) -> None:
    cv2, (backend, _) = _opencv(), route(address)
    if not cv2.videoio_registry.hasBackend(getattr(cv2, backend)):
        raise InputError(f"this OpenCV is built without {backend.removeprefix('CAP_')}; use JetPack's or Debian's.")


def public(address: str) -> str:
    """Without the passwords that addresses and pipelines may hold."""
    return re.sub(r"(?<=://)\S*@|(?<=user-pw=)\S+|(?<=\?)\S+", "***", address)


class Camera:
    def __init__(self, address: str) -> None:
        cv2, (backend, target), self._name = _opencv(), route(address), public(address)
        if backend == "CAP_V4L2" and not Path(address).exists():
            raise SensorError(f"{address} does not exist; is the camera plugged in?")
        if backend == "CAP_V4L2" and not os.access(address, os.R_OK | os.W_OK):
            raise forbidden(address, "video")
        # A back end refuses to open with a limit that it does not know. GStreamer's came in OpenCV 4.7.
        version, milliseconds = tuple(map(int, cv2.__version__.split(".")[:2])), int(1000 * LONGEST_READ_S)
        limits = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 3 * milliseconds, cv2.CAP_PROP_READ_TIMEOUT_MSEC, milliseconds]
        if backend == "CAP_V4L2" or (backend == "CAP_GSTREAMER" and version < (4, 7)):
            limits = []
        self._capture = cv2.VideoCapture(target, getattr(cv2, backend), limits)
        if not self._capture.isOpened():
            raise SensorError(f"cannot open {self._name}; it may be off, or in use by another program.")

    def read(self) -> list[Frame]:
        arrived, pixels = self._capture.read()
        if not arrived:
            raise SensorError(f"{self._name} has stopped sending frames.")
        height, width, *colours = pixels.shape
        picture = Image.frombytes("RGB", (width, height), pixels, "raw", "BGR") if colours else Image.fromarray(pixels)
        return [Frame(picture=picture)]

    def send(self, kind: bytes, body: bytes) -> None:
        """A camera does not listen."""

    def close(self) -> None:
        self._capture.release()


def _opencv() -> Any:
    # Left alone it waits 10 s for a V4L2 frame, and logs every retry, with the address and its password.
    os.environ.setdefault("OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT", str(int(LONGEST_READ_S)))
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    return require("cv2")
