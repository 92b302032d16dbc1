"""Writes that survive a kill or a power cut whole, or not at all."""

import os
from pathlib import Path

from edgecl.errors import InputError

PARTIAL = ".edgecl-partial"


def require_destination(path: Path, *suffixes: str) -> None:
    """Refuse a file that could not be written, before the work of making it."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"{path} must be a file whose name ends in {' or '.join(suffixes)}.")
    if not path.parent.is_dir():
        raise InputError(f"the folder {path.parent} does not exist.")


def write(path: Path, content: bytes) -> None:
    """Replace `path` atomically. The new name itself is safe once `sync_folder` has run."""
    partial = path.with_name(f".{os.getpid()}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
