"""Runs the lessons of all models one at a time. Engines are built only when no lesson is due."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from edgecl import memory
from edgecl.errors import EdgeclError, InputError, describe
from edgecl.report import log
from edgecl.service.engines import Engines
from edgecl.service.jobs import Ended, LessonJob
from edgecl.service.station import Station
from edgecl.service.supervisor import POLL_S, Supervisor
from edgecl.store.inbox import Lesson, Outcome, Recording
from edgecl.units import MIB

STAND_BY_S = 30.0  # after a recording, how long a learner stays ready for its lesson
FIRST_RETRY_S, LONGEST_RETRY_S = 0.5, 10.0
BUILDER_BYTES, COPIES_IN_A_SWAP = 80 * MIB, 5

Key = tuple[str, int]
"""A model's name, and the number of one of its lessons."""


class Retry(NamedTuple):
    at: float = 0
    delay: float = FIRST_RETRY_S / 2
    reason: str = ""


class Scheduler:
    def __init__(self, stations: Sequence[Station], supervisor: Supervisor) -> None:
        self._stations, self._supervisor, self._engines = stations, supervisor, Engines(stations, supervisor)
        self._stand_by_until = 0.0
        self._retries: dict[Key, Retry] = {}
        self._cancelling: set[Key] = set()

    def run(self) -> None:
        try:
            while not self._supervisor.stopping.wait(POLL_S):
                self._step()
        finally:
            self._supervisor.dismiss()

    def cancel(self, station: Station, number: int) -> None:
        """Returns once it has stopped. Its recordings stay."""
        self._cancelling.add(key := (station.name, number))
        try:
            while True:
                with station.inbox.lock:
                    if not (station.running and station.running.id == number):
                        if not (lesson := station.inbox.journal.lessons.get(number)):
                            raise InputError(f"there is no lesson {number}.")
                        if lesson.state == "queued" and not _settle_if_committed(station, lesson):
                            station.inbox.update(replace(lesson, state="cancelled"))
                            log.info("%s: lesson %d is cancelled", station.name, number)
                        return
                time.sleep(POLL_S)
        finally:
            self._cancelling.discard(key)

    def as_json(self, station: Station, lesson: Lesson) -> dict[str, Any]:
        state, message, progress = str(lesson.state), lesson.message, None
        running, hold, worker = station.running, self._supervisor.hold, self._supervisor.worker
        if state == "queued" and running and running.id == lesson.id:
            state, message = "paused" if hold else "running", hold
            progress = worker and worker.progress and msgspec.structs.asdict(worker.progress)
        elif state == "queued" and (lack := _lack(station, lesson)):
            state, message = "waiting", lack
        elif state == "queued":
            message = hold or self._retries.get((station.name, lesson.id), Retry()).reason
            state = "paused" if message else state
        stored = {key: msgspec.to_builtins(getattr(lesson, key)) for key in ("id", "task", "recordings", "outcome")}
        return stored | {"state": state, "message": message, "progress": progress}

    @property
    def reserved_bytes(self) -> int:
        """The daemon's own, and what it takes to load a new version while a lesson runs."""
        manifests = (station.serving.served.manifest for station in self._stations)
        largest = max(4 * manifest.weights if manifest else 0 for manifest in manifests)
        return memory.resident_bytes() + BUILDER_BYTES + COPIES_IN_A_SWAP * largest

    def _step(self) -> None:
        if any(station.recorder.current for station in self._stations):
            self._stand_by_until = time.monotonic() + STAND_BY_S
        due, engine = next(self._due(), None), next(self._engines.wanted(), None)
        if not (due or engine or time.monotonic() < self._stand_by_until):
            self._supervisor.rest()
        elif self._supervisor.may_start():
            if due:
                self._teach(*due)
            elif engine:
                self._engines.provide(*engine, must_yield=lambda: any(self._due()))
            else:
                self._supervisor.stand_by()

    def _due(self) -> Iterator[tuple[Station, Lesson]]:
        for station in self._stations:
            for lesson in station.inbox.queued():
                is_resting = time.monotonic() < self._retries.get((station.name, lesson.id), Retry()).at
                if not (is_resting or (station.name, lesson.id) in self._cancelling or _lack(station, lesson)):
                    yield station, lesson

    def _teach(self, station: Station, lesson: Lesson) -> None:
        try:
            setback = self._try(station, lesson.id)
        except (EdgeclError, OSError) as error:  # as when the journal cannot be written
            setback = describe(error)
        finally:
            station.running, self._stand_by_until = None, 0
        last = self._retries.pop(key := (station.name, lesson.id), Retry())
        if setback:
            delay = min(2 * last.delay, LONGEST_RETRY_S)
            self._retries[key] = Retry(time.monotonic() + delay, delay, setback)
            if not last.reason:
                log.warning("%s: lesson %d will be tried again: %s", station.name, lesson.id, setback)

    def _try(self, station: Station, number: int) -> str | None:
        """Returns why it has to be tried again, if it does."""
        inbox, budget = station.inbox, self._supervisor.conditions.budget
        with inbox.lock:
            lesson = inbox.journal.lessons.get(number)
            if (
                not lesson
                or lesson.state != "queued"
                or _lack(station, lesson)
                or _settle_if_committed(station, lesson)
            ):
                return None
            recordings = _recordings(station, lesson.task)
            numbers, version = tuple(one.id for one in recordings), max(station.serving.store.versions(), default=0)
            if (numbers, version) != (lesson.recordings, lesson.after_version):
                lesson = inbox.update(replace(lesson, recordings=numbers, after_version=version))
                log.info("%s: lesson %d on %r has started", station.name, number, lesson.task)
            station.running = lesson
        elsewhere = self.reserved_bytes if budget else 0
        job = LessonJob(
            model=station.config, lesson=lesson, recordings=recordings, memory=budget, memory_elsewhere=elsewhere
        )
        ended = self._supervisor.run(job, lambda: (station.name, number) in self._cancelling) or Ended(is_passing=True)
        if _settle_if_committed(station, lesson, ended.outcome):
            return None
        if ended.is_passing:
            return ended.error
        inbox.update(replace(lesson, state="failed", message=ended.error))
        log.error("%s: lesson %d failed, and its recordings are kept: %s", station.name, number, ended.error)
        return None


def _settle_if_committed(station: Station, lesson: Lesson, outcome: Outcome | None = None) -> bool:
    """The model is the judge, since a kill can fall between the commit and any word of it."""
    for manifest in station.serving.store.history() if lesson.recordings and not outcome else ():
        if manifest.version > lesson.after_version and manifest.change.endswith(lesson.task + lesson.note):
            outcome = Outcome(version=manifest.version)
    if outcome:
        station.serving.refresh()  # so that "done" means that it is answering
        station.inbox.update(replace(lesson, state="done", outcome=outcome))
        log.info("%s: lesson %d is done, as version %d", station.name, lesson.id, outcome.version)
    return outcome is not None


def _recordings(station: Station, task: str) -> list[Recording]:
    waiting = station.inbox.journal.recordings.values()
    return [one for one in waiting if one.task == task and one.id not in station.recorder.unfinished]


def _lack(station: Station, lesson: Lesson) -> str:
    """What has to be recorded before the lesson can start."""
    manifest, labels = station.serving.served.manifest, {one.label for one in _recordings(station, lesson.task)}
    if not labels:
        return "for a recording to end"
    if len(labels) == 1 and (lesson.replace or not (manifest and manifest.find(lesson.task))):
        return f"for a second class, to tell {labels.pop()!r} from"
    return ""
