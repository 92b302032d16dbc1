"""Keeps the newest whole version of a model's active tasks loaded, and swaps it without a pause."""

import hashlib
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from edgecl import memory
from edgecl.answers import Answerer
from edgecl.data.names import choose_tasks
from edgecl.data.spec import takes_the_same
from edgecl.errors import EdgeclError, describe
from edgecl.report import listing
from edgecl.results import LivePrediction, Status
from edgecl.runtime import Predictor, sidecar
from edgecl.sensors.sampling import LiveSample
from edgecl.service import builder
from edgecl.service.config import ModelConfig
from edgecl.service.salvage import salvage
from edgecl.store import erasure, overview
from edgecl.store.folder import Store
from edgecl.store.inbox import Inbox
from edgecl.store.manifest import Manifest, Task

ENGINES_KEPT = 3  # for switching between a few choices of tasks
RETRY_S = 5.0  # while something is damaged, or did not load


@dataclass(frozen=True, kw_only=True)
class Served:
    """Replaced whole, so that a prediction is made entirely by the old one or by the new."""

    manifest: Manifest | None = None
    status: Status | None = None
    tasks: dict[Task, int] = field(default_factory=dict)  # each with the version that it comes from
    answerer: Answerer | None = None
    problems: Sequence[str] = ()


class Serving:
    def __init__(self, name: str, config: ModelConfig, inbox: Inbox, threads: int) -> None:
        self.store, self.served, self.selection = Store(Path(config.path)), Served(), config.tasks
        self._name, self._config, self._inbox, self._threads = name, config, inbox, threads
        self._lock, self._retry_at = threading.Lock(), 0.0
        self._seen: object = None

    def predict(self, sample: LiveSample) -> Iterator[LivePrediction]:
        served, selection = self.served, self.selection
        if served.answerer and takes_the_same(sample.spec, served.answerer.spec):
            versions = {task.name: version for task, version in served.tasks.items()}
            # Until the smaller graph is there, a new selection only hides the other tasks.
            classes = {
                task: names for task, names in served.answerer.classes.items() if task in (selection or versions)
            }
            for answer in replace(served.answerer, classes=classes).answer(
                self._name, sample.values, best=self._config.best
            ):
                latency_ms = 1000 * (time.monotonic() - sample.clock)
                yield LivePrediction(
                    **vars(answer), version=versions[answer.task], time=sample.time, latency_ms=latency_ms
                )

    def select(self, names: Sequence[str] | None) -> None:
        """None means every task, new ones too. It takes effect in full at the next `refresh`."""
        known = [task.name for task in self.served.manifest.tasks] if self.served.manifest else []
        self.selection = None if names is None else tuple(choose_tasks(names, known))

    def refresh(self) -> None:
        """Cheap when nothing has changed. Whatever fails, what was served before goes on being served."""
        erasure.finish(self.store, self._inbox)
        with self._lock:
            state = (self._signature(), self.selection)
            if state == self._seen and not (self.served.problems and time.monotonic() >= self._retry_at):
                return
            try:
                self.served = self._load(state[1])
            except (EdgeclError, OSError) as error:
                self.served = replace(self.served, problems=[f"the model could not be loaded: {describe(error)}"])
            self._seen, self._retry_at = state, time.monotonic() + RETRY_S
            memory.release_freed_memory()

    @property
    def engine_path(self) -> Path | None:
        """Where an engine for what is served belongs, if one is wanted and not yet in use."""
        served = self.served
        if (
            not served.answerer
            or served.problems
            or served.answerer.device == "tensorrt"
            or self._config.device == "cpu"
        ):
            return None
        key = " ".join([self._config.precision, *(f"{task.name} {task.mark}" for task in served.tasks)])
        return self.store.service / "engines" / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.engine"

    def adopt_engine(self, path: Path) -> None:
        """Raises if it cannot be loaded. It is ignored if another version came in the meantime."""
        answerer = self._warmed(Predictor(path))
        with self._lock:
            if path == self.engine_path:
                self.served = replace(self.served, answerer=answerer)
        path.touch()
        for old in sorted(path.parent.glob("*.engine"), key=os.path.getmtime)[:-ENGINES_KEPT]:
            old.unlink()
            sidecar.path_for(old).unlink(missing_ok=True)

    def _signature(self) -> object:
        with suppress(OSError):  # a folder that was replaced may have the same numbers
            return self.store.versions(), (self.store.root / "versions").stat().st_mtime_ns
        return None

    def _load(self, selection: Sequence[str] | None) -> Served:
        if not (history := self.store.history()):
            return Served(problems=["every version of the model is damaged."] if self.store.versions() else ())
        with self.store.reading(history[-1].version) as manifest:
            active = [task for task in manifest.tasks if not selection or task.name in selection]
            tasks, problems = salvage(self.store, history, active)
            answerer = self.served.answerer if list(tasks) == list(self.served.tasks) else None
            if tasks and not answerer:
                with builder.built(self.store, manifest, list(tasks), best=self._config.best) as graph:
                    answerer = self._warmed(Predictor(graph, device=self._config.device, threads=self._threads))
            status = overview.describe(manifest, history, problems)
        return Served(manifest=manifest, status=status, tasks=tasks, answerer=answerer, problems=problems)

    def _warmed(self, predictor: Predictor) -> Answerer:
        """The first run is the slowest, so no live sample should be it."""
        spec = predictor.metadata.input
        predictor.scores(np.zeros((1, *spec.shape), spec.dtype))
        return predictor.answerer(None)

    @property
    def warnings(self) -> list[str]:
        manifest = self.served.manifest
        untaught = [name for name in self.selection or () if not (manifest and manifest.find(name))]
        return [*self.served.problems, *[f"active but not taught yet: {listing(untaught)}"] * bool(untaught)]
