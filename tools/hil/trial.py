"""One scenario on one daemon: its plain steps, and what is measured along the way."""

import importlib.util
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from edgecl.units import MIB, parse_bytes
from hil.board import Board
from hil.camera import Camera
from hil.monitor import Monitor
from hil.rigs import Rig
from hil.scenario import Data, Scenario
from hil.service import MODEL, Service
from hil.surroundings import Clock, Disk, Thermometers
from hil.waiting import FailedError, require, until

MEMORY = "1536MiB"

Answers = dict[tuple[str, int], tuple[str, float]]
"""By true class and the sample's place in it: the class that was answered, and its score."""


class Trial:
    def __init__(
        self, scenario: Scenario, data: Data, folder: Path, rig: Callable[[], Rig], seed: int, cleanup: ExitStack
    ) -> None:
        def kept(thing: Any) -> Any:
            return cleanup.enter_context(closing(thing))

        self.scenario, self.data, self.folder, self.rng = scenario, data, folder, random.Random(seed)
        is_serial = scenario.source == "serial"
        self.source: Board | Camera = kept(Board(rig(), folder, data.channels, data.rate_hz) if is_serial else Camera())
        (home := folder / "disk").mkdir()
        self.disk: Disk | None = kept(Disk(home)) if "fault disk" in scenario.steps else None
        self.clock = Clock(folder) if "fault clock" in scenario.steps else None
        self.thermometers = Thermometers(folder)
        self.model_folder = (self.disk.seen if self.disk else home) / MODEL
        settings = {"memory": MEMORY, "thermometers": self.thermometers.pattern} | scenario.daemon
        self.memory_budget_mib = parse_bytes(settings["memory"]) / MIB
        self.service: Service = kept(
            Service(
                folder,
                self.source.config | {"path": str(home / MODEL)} | scenario.model,
                settings,
                prefix=self.disk.prefix if self.disk else (),
                environment=self.clock.environment if self.clock else None,
            )
        )
        self.monitor: Monitor = kept(Monitor(self.service))

        self.first_answers: dict[str, Answers] = {}
        self.accuracies: list[tuple[str, float, float]] = []  # task, when, and what
        self.lessons: list[tuple[float, float]] = []  # from and to
        self.acknowledged: dict[int, int] = {}  # samples, by recording, until it is seen to be learned
        self.worst: dict[str, float] = {}
        self.totals: Counter[str] = Counter()
        self.service.start()
        self.source.connect(self.service)

    def teach(self, task: str) -> None:
        with self.counting_drops():
            for label in self.scenario.tasks[task]:
                self.record(task, label, self.data.taught[label])
        started, lesson = self.monitor.now(), self.source.learn(self.service, task)
        for earlier in self.first_answers.keys() - {task}:  # they have to go on answering meanwhile
            self._compare(earlier, self._ask(earlier, 1))
        self.service.lesson(lesson)
        self.lessons.append((started, self.monitor.now()))
        self.first_answers.pop(task, None)
        self.count_losses()

    def check(self, task: str) -> None:
        answers = self._ask(task, None)
        self.accuracies.append((task, self.monitor.now(), _accuracy(answers)))
        if task in self.first_answers:
            self._compare(task, answers)
        self.first_answers.setdefault(task, answers)

    def export(self) -> None:
        """An engine too, where TensorRT is installed."""
        samples, service = self.folder / "checked.npz", self.service
        checked = [sample for samples in self.data.checked.values() for sample in samples]
        np.savez(samples, x=np.stack([sample for sample in checked if sample.shape == checked[0].shape]))
        learner = service.command("predict", service.model_path, samples)
        for suffix in (".onnx", ".engine")[: 2 if importlib.util.find_spec("tensorrt") else 1]:
            service.command("export", service.model_path, path := self.folder / f"export{suffix}")
            for ours, theirs in zip(learner, service.command("predict", path, samples), strict=True):
                gap = max(abs(score - theirs["scores"][label]) for label, score in ours["scores"].items())
                self.note_worst("export_difference", gap)

    def record(self, task: str, label: str, clips: Sequence[Any], midway: Callable[[], None] = lambda: None) -> None:
        self.source.record(self.service, task, label, clips, midway)
        self.note_acknowledged()

    def note_acknowledged(self) -> None:
        self.acknowledged |= {one["id"]: one["samples"] for one in self.service.status()["recordings"]}

    def count_losses(self) -> None:
        """Every acknowledged sample is still waiting, or was learned by a lesson that is done."""
        status = self.service.status()
        waiting = {one["id"]: one["samples"] for one in status["recordings"]}
        for lesson in status["lessons"]:
            if lesson["state"] == "done" and self.acknowledged.keys() & lesson["recordings"]:
                expected = sum(self.acknowledged.pop(number, 0) for number in lesson["recordings"])
                self.totals["learned"] += expected
                if learned := lesson["outcome"]["learned"]:
                    self.totals["lost_samples"] += max(0, expected - sum(learned.values()))
        for number, samples in self.acknowledged.items():
            self.totals["lost_samples"] += max(0, samples - waiting.get(number, 0))
        self.acknowledged = waiting

    def require_recovery(self) -> None:
        """After a fault: the source is read again, nothing is lost, and earlier tasks answer as before."""
        self.source.connect(self.service)
        self.count_losses()
        for task in self.first_answers:
            self._compare(task, self._ask(task, 1))

    @contextmanager
    def counting_drops(self) -> Iterator[None]:
        """For stretches without a fault, in which the daemon has to get, and keep, all that it is sent."""

        def shortfall() -> int:
            status = self.service.status()
            unread = self.source.sent - status["source"]["received"] if isinstance(self.source, Board) else 0
            return int(unread + status["counts"].get("unrecorded", 0))

        before = shortfall()
        yield
        with suppress(FailedError):
            until("the last readings", lambda: shortfall() <= before, patience_s=2)
        self.totals["dropped"] += max(0, shortfall() - before)

    def note_worst(self, name: str, value: float) -> None:
        self.worst[name] = max(value, self.worst.get(name, value))

    def _ask(self, task: str, most: int | None) -> Answers:
        status = self.service.status()
        require(task in status["active"], f"task {task!r} is not being served; the warnings are {status['warnings']}")
        with self.counting_drops():
            return {
                (label, index): self.source.ask(self.service, task, sample)
                for label in self.scenario.tasks[task]
                for index, sample in enumerate(self.data.checked[label][:most])
            }

    def _compare(self, task: str, answers: Answers) -> None:
        first = {key: self.first_answers[task][key] for key in answers}
        self.note_worst("forgetting", max(0, _accuracy(first) - _accuracy(answers)))
        for key, (label, score) in answers.items():
            self.note_worst("score_change", abs(score - first[key][1]) if label == first[key][0] else 1)


def _accuracy(answers: Answers) -> float:
    return 100 * sum(label == truth for (truth, _), (label, _) in answers.items()) / len(answers)
