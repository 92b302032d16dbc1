"""The samples of a lesson, decoded once."""

import hashlib
from typing import Any

from numpy.typing import NDArray

from edgecl.data.rows import Rows
from edgecl.data.source import Sample


class Spool:
    """Rows are read back in any order, so the order in which data arrives does not matter."""

    def __init__(self, values: Rows) -> None:
        self.values = values
        self.labels: list[str] = []
        self.fingerprints: list[str] = []
        self.recordings: list[str] = []

    def __len__(self) -> int:
        return len(self.labels)

    def append(self, sample: Sample) -> None:
        self.values.extend(sample.values[None])
        self.labels.append(sample.label)
        self.fingerprints.append(fingerprint(sample.values))
        # A still is a recording of its own, which it shares with exact copies.
        self.recordings.append(sample.recording or self.fingerprints[-1])


def fingerprint(values: NDArray[Any]) -> str:
    return hashlib.sha256(values.tobytes()).hexdigest()[:16]
