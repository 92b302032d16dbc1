"""Runs the lessons of all models one at a time, and builds engines when no lesson is waiting."""

import functools
import importlib.util
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from edgecl import memory
from edgecl.errors import EdgeclError, InputError, describe
from edgecl.report import log
from edgecl.service.conditions import Conditions
from edgecl.service.jobs import Ended, EngineJob, Job, LessonJob
from edgecl.service.station import Station
from edgecl.service.worker import Worker
from edgecl.store.inbox import Lesson, Outcome, Recording
from edgecl.units import MIB

POLL_S = 0.05
WARM_S = 30.0  # after a recording, how long a learner stays ready for its lesson
FIRST_RETRY_S, LONGEST_RETRY_S = 0.5, 10.0


class Scheduler:
    def __init__(self, stations: Sequence[Station], conditions: Conditions, threads: int) -> None:
        self._stations, self._conditions, self._threads = stations, conditions, threads
        self.worker: Worker | None = None
        self._hold = ""  # why no lesson makes progress
        self._warm_until = 0.0
        self._retries: dict[tuple[str, int], tuple[float, float, str]] = {}  # when, after what delay, and why
        self._cancelling: set[tuple[str, int]] = set()
        self._engine_tried: dict[str, Path] = {}

    def run(self, stopping: threading.Event) -> None:
        self._stopping = stopping
        try:
            while not stopping.wait(POLL_S):
                self._step()
        finally:
            self._dismiss()

    def cancel(self, station: Station, number: int) -> None:
        """Returns once it has stopped. Its recordings stay."""
        self._cancelling.add(key := (station.name, number))
        try:
            while True:
                with station.inbox.lock:
                    if not (station.running and station.running.id == number):
                        if not (lesson := station.inbox.journal.lessons.get(number)):
                            raise InputError(f"there is no lesson {number}.")
                        if lesson.state == "queued" and not self._settle_if_committed(station, lesson):
                            station.inbox.update(replace(lesson, state="cancelled"))
                        return
                time.sleep(POLL_S)
        finally:
            self._cancelling.discard(key)

    def as_json(self, station: Station, lesson: Lesson) -> dict[str, Any]:
        state, message, progress, worker = str(lesson.state), lesson.message, None, self.worker
        if station.running and station.running.id == lesson.id:
            state, message = "paused" if self._hold else "running", self._hold
            progress = worker and worker.progress and msgspec.structs.asdict(worker.progress)
        elif state == "queued" and (lack := _lack(station, lesson)):
            state, message = "waiting", lack
        elif state == "queued":
            message = self._hold or self._retries.get((station.name, lesson.id), (0, 0, ""))[2]
            state = "paused" if message else state
        shown = {"id": lesson.id, "task": lesson.task, "recordings": lesson.recordings}
        return shown | {
            "state": state,
            "message": message,
            "progress": progress,
            "outcome": msgspec.to_builtins(lesson.outcome),
        }

    @property
    def reserved_bytes(self) -> int:
        """The daemon's own, and what it takes to load a new version while a lesson runs."""
        weights = max(
            one.serving.served.manifest.weights if one.serving.served.manifest else 0 for one in self._stations
        )
        return memory.resident_bytes() + 80 * MIB + 5 * 4 * weights

    def _step(self) -> None:
        now, due = time.monotonic(), next(self._due(), None)
        if any(station.recorder.current for station in self._stations):
            self._warm_until = now + WARM_S
        engine = next(self._engines(), None)
        if not (due or engine or now < self._warm_until):
            self._hold = ""
            self._dismiss()
            return
        held = self.worker.resident_bytes if self.worker else 0
        self._hold_for(self._conditions.heat() or self._conditions.shortage(held, is_working=False))
        if self._hold or (self.worker and not self.worker.is_alive):
            self._dismiss()
        elif due:
            self._teach(*due)
        elif engine:
            self._build_engine(*engine)
        elif not self.worker:
            self.worker = Worker(self._threads)

    def _due(self) -> Iterator[tuple[Station, Lesson]]:
        for station in self._stations:
            for lesson in station.inbox.queued():
                retry_at = self._retries.get((station.name, lesson.id), (0,))[0]
                if time.monotonic() >= retry_at and not _lack(station, lesson):
                    yield station, lesson

    def _teach(self, station: Station, lesson: Lesson) -> None:
        key = (station.name, lesson.id)
        try:
            ended = self._try(station, lesson.id)
        except OSError as error:  # the journal could not be written
            ended = Ended(error=describe(error), is_passing=True)
        finally:
            station.running = None
        _, delay, reason = self._retries.pop(key, (0, FIRST_RETRY_S / 2, ""))
        if ended and ended.is_passing:
            delay = min(2 * delay, LONGEST_RETRY_S)
            self._retries[key] = (time.monotonic() + delay, delay, ended.error)
            if ended.error != reason:
                log.warning("%s: lesson %d will be tried again: %s", station.name, lesson.id, ended.error)

    def _try(self, station: Station, number: int) -> Ended | None:
        inbox, store = station.inbox, station.serving.store
        with inbox.lock:
            lesson = inbox.journal.lessons.get(number)
            if not lesson or lesson.state != "queued" or self._settle_if_committed(station, lesson):
                return None
            recordings = _recordings(station, lesson.task)
            numbers, version = tuple(one.id for one in recordings), max(store.versions(), default=0)
            if (numbers, version) != (lesson.recordings, lesson.after_version):
                lesson = inbox.update(replace(lesson, recordings=numbers, after_version=version))
            station.running = lesson
        log.info("%s: lesson %d on %r has started", station.name, number, lesson.task)
        budget = self._conditions.budget
        job = LessonJob(
            model=station.config,
            lesson=lesson,
            recordings=recordings,
            memory=budget,
            memory_elsewhere=self.reserved_bytes if budget else 0,
        )
        ended = self._supervise(job, lambda: (station.name, number) in self._cancelling)
        self._warm_until = 0
        if self._settle_if_committed(station, lesson, ended.outcome if ended else None):
            return None
        if ended and not ended.is_passing:
            inbox.update(replace(lesson, state="failed", message=ended.error))
            log.error("%s: lesson %d failed, and its recordings are kept: %s", station.name, number, ended.error)
        return ended or Ended(error="it was interrupted", is_passing=not self._stopping.is_set())

    def _settle_if_committed(self, station: Station, lesson: Lesson, outcome: Outcome | None = None) -> bool:
        """The model is the judge, since a kill can fall between the commit and any word of it."""
        for manifest in station.serving.store.history() if lesson.recordings and not outcome else ():
            if manifest.version > lesson.after_version and manifest.change.endswith(lesson.task + lesson.note):
                outcome = Outcome(version=manifest.version)
        if outcome:
            station.serving.refresh()  # so that "done" means that it is answering
            station.inbox.update(replace(lesson, state="done", outcome=outcome))
            log.info("%s: lesson %d is done, as version %d", station.name, lesson.id, outcome.version)
        return outcome is not None

    def _supervise(self, job: Job, is_unwanted: Callable[[], bool]) -> Ended | None:
        """None if it was broken off. Heat freezes the learner, but only its exit frees its memory."""
        self.worker = worker = self.worker or Worker(self._threads)
        worker.give(job)
        try:
            while not (ended := worker.wait(POLL_S)):
                if self._stopping.is_set() or is_unwanted():
                    return None
                if self._conditions.is_over_budget(held := worker.resident_bytes):
                    return Ended(error="it outgrew the `memory` budget")
                if shortage := self._conditions.shortage(held, is_working=True):
                    return Ended(error=shortage, is_passing=True)
                self._hold_for(self._conditions.heat())
                worker.pause(bool(self._hold))
            return ended
        finally:
            self._dismiss()

    def _engines(self) -> Iterator[tuple[Station, Path]]:
        for station in self._stations if has_tensorrt() else ():
            if (path := station.serving.engine_path) and path != self._engine_tried.get(station.name):
                yield station, path

    def _build_engine(self, station: Station, path: Path) -> None:
        """A build takes minutes, so it gives way to any lesson."""
        serving = station.serving
        self._engine_tried[station.name] = path
        try:
            if path.exists():
                serving.adopt_engine(path)
                self._engine_tried.pop(station.name)
                return
        except EdgeclError:
            pass  # stale, so it is built again
        job = EngineJob(model=station.config, tasks=[task.name for task in serving.served.tasks], path=str(path))
        ended = self._supervise(job, lambda: any(self._due()) or path != serving.engine_path)
        try:
            if ended and ended.error:
                raise EdgeclError(ended.error)
            if ended:
                serving.adopt_engine(path)
                log.info("%s: now served by a TensorRT engine", station.name)
            self._engine_tried.pop(station.name)
        except (EdgeclError, OSError) as error:
            log.warning("%s: stays on ONNX Runtime, without an engine: %s", station.name, describe(error))

    def _hold_for(self, reason: str) -> None:
        if bool(reason) != bool(self._hold):
            log.warning("learning pauses: %s", reason) if reason else log.info("learning goes on")
        self._hold = reason

    def _dismiss(self) -> None:
        if worker := self.worker:
            self.worker = None
            worker.close()


@functools.cache
def has_tensorrt() -> bool:
    return importlib.util.find_spec("tensorrt") is not None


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
