"""How long-running work tells its caller about progress, warnings and skipped inputs."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")

Progress = Callable[[str, int, int | None], None]
"""Called with a step's name, the units done, and their total where it is known."""

log = logging.getLogger("edgecl")


@dataclass
class Report:
    progress: Progress | None = None
    quiet: bool = False
    warnings: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # with the reason for each

    def warn(self, message: str) -> None:
        if not self.quiet and message not in self.warnings:
            self.warnings.append(message)
            log.warning("%s", message)

    def skip(self, name: str, reason: object) -> None:
        self.skipped[name] = str(reason)
        log.warning("skipped %s: %s", name, reason)

    def track(self, step: str, work: Iterable[T], total: int | None) -> Iterator[T]:
        for done, unit in enumerate(work, 1):
            yield unit
            if self.progress:
                self.progress(step, done, total)


def listing(names: Iterable[object], most: int = 6) -> str:
    """Quote the first few names for a message."""
    quoted = [repr(str(name)) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def printable(text: object) -> str:
    """A file's name may hold anything, terminal escapes included."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(text))
