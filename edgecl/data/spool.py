"""The samples of a lesson, decoded once."""

import hashlib
from collections.abc import Hashable

from edgecl.data.rows import Rows
from edgecl.data.source import Sample


class Spool:
    """Rows are read back in any order, so the order in which data arrives does not matter."""

    def __init__(self, values: Rows) -> None:
        self.values = values
        self.labels: list[str] = []
        self.recordings: list[Hashable] = []

    def __len__(self) -> int:
        return len(self.labels)

    def append(self, sample: Sample) -> None:
        self.values.extend(sample.values[None])
        self.labels.append(sample.label)
        # A still is a recording of its own, which it shares with exact copies.
        self.recordings.append(sample.recording or hashlib.sha256(sample.values.tobytes()).digest())
