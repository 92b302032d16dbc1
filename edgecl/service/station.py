"""One model on its source. Samples go to the recorder, and the newest of them to the network."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from edgecl.data.names import clean_name
from edgecl.data.sensor import ranges
from edgecl.data.spec import InputSpec, Pictures, Signals, takes_the_same
from edgecl.errors import BusyError, InputError, describe
from edgecl.results import LivePrediction
from edgecl.sensors import frames
from edgecl.sensors.sampling import Framer, LiveSample, Windower
from edgecl.sensors.sensor import Command, Counts, Event
from edgecl.service.config import ModelConfig
from edgecl.service.feed import Feed
from edgecl.service.orders import Orders
from edgecl.service.recorder import Recorder, Take
from edgecl.service.serving import Serving
from edgecl.store.folder import Store
from edgecl.store.inbox import Inbox, Lesson

OTHER_RATE = 0.1  # a measured rate that is further than this from the taught one is warned about

Listener = Callable[[Sequence[LivePrediction]], None]


class Station:
    def __init__(self, name: str, config: ModelConfig, *, threads: int, disk: int) -> None:
        self.name, self.config = name, config
        self.counts: Counts = Counter()
        self.inbox = Inbox(Store(Path(config.path)), disk)
        self.serving = Serving(name, config, self.inbox, threads)
        self.clerk = ThreadPoolExecutor(1, f"{name} clerk")
        self.recorder = Recorder(self.inbox, self.clerk, self.counts)
        self.feed = Feed(config, self.counts, self._take)
        self.listeners: set[Listener] = set()
        self.running: Lesson | None = None
        self.newest: LiveSample | None = None
        self.latest: Sequence[LivePrediction] = ()

        self._orders = Orders(self)
        self._takes_signals = config.takes_signals
        self._sampler: Framer | Windower | None = None
        self._arrival, self._unanswered = threading.Condition(), list[LiveSample]()
        self._misfit = self._failure = ""

    @property
    def spec(self) -> InputSpec | None:
        """The model's, or else that of the samples which will found it."""
        if manifest := self.serving.served.manifest:
            return manifest.input
        return next((recording.input for recording in self.inbox.journal.recordings.values()), None)

    def predict_forever(self, stopping: threading.Event, beat: Callable[[], None]) -> None:
        while not stopping.is_set():
            beat()
            with self._arrival:
                self._arrival.wait_for(lambda: self._unanswered, timeout=0.2)
                samples, self._unanswered = self._unanswered, []
            for sample in samples:
                try:
                    self._predict(sample)
                    self._failure = ""
                except InputError as error:
                    self._failure = str(error)

    def push(self, event: Event) -> Sequence[LivePrediction]:
        """For a source that the API feeds. Answers for the newest sample that it completes."""
        with self._arrival:
            self._misfit = ""
            self.feed.take(event)
            samples, self._unanswered = self._unanswered, []
            if self._misfit:
                raise InputError(self._misfit)
        return self._predict(samples[0]) if samples else ()

    def record(
        self, task: str, label: str, *, seconds: float, most: int | None = None, by: Command | None = None
    ) -> Take:
        if not (self.config.push or by or self.feed.is_live):
            raise BusyError(f"nothing can be recorded now: {self.feed.trouble or 'the source is starting.'}")
        if self._misfit and not self.config.push:
            raise InputError(self._misfit)
        began = by.clock if by else time.monotonic()
        return self.recorder.start(task, label, began=began, seconds=seconds, most=most, by_device=by is not None)

    def learn(self, task: str, *, is_replacing: bool = False, is_forced: bool = False) -> "Future[Lesson]":
        """Through the clerk, so that it comes after the samples that are being written."""
        task = clean_name(task, "task")

        def queue() -> Lesson:
            with self.inbox.lock:
                return self.inbox.queue(task, is_replacing=is_replacing, is_forced=is_forced, running=self.running)

        return self.clerk.submit(queue)

    def discard(self, number: int) -> None:
        with self.inbox.lock:
            if number in self.recorder.unfinished:
                raise BusyError(f"recording {number} is still being made; stop it first.")
            if number not in self.inbox.journal.recordings:
                raise InputError(f"no recording {number} is waiting. If it was learned, a rollback undoes that.")
            if self.running and number in self.running.recordings:
                raise BusyError(f"lesson {self.running.id} is learning recording {number}; cancel it first.")
            self.inbox.discard([number])

    def close(self) -> None:
        self.recorder.stop()
        self.clerk.shutdown()
        self.inbox.close()

    @property
    def warnings(self) -> list[str]:
        found = [self.feed.trouble, self._misfit, self._failure, *self.serving.warnings, self.inbox.damage]
        spec, sample, measured = self.spec, self.newest, self.feed.meter.rate_hz
        if isinstance(spec, Signals) and sample and self.feed.is_live and takes_the_same(spec, sample.spec):
            if spec.rate_hz and measured and not self.config.push and abs(measured / spec.rate_hz - 1) > OTHER_RATE:
                found.append(f"readings arrive at {measured:.3g} Hz, and the model takes {spec.rate_hz:g} Hz")
            found.append(ranges.oddity(sample.values, spec))
        return [warning for warning in found if warning]

    def as_json(self) -> dict[str, Any]:
        served, take = self.serving.served, self.recorder.latest
        spec = self.spec or (self._sampler and self._sampler.spec)
        return {
            "name": self.name,
            "input": spec and str(spec),
            "kind": "signals" if self._takes_signals else "pictures",
            "source": self.feed.as_json(),
            "counts": dict(self.counts),
            "warnings": self.warnings,
            "device": served.answerer and served.answerer.device,
            "selection": self.serving.selection,
            "active": {task.name: version for task, version in served.tasks.items()},
            "model": served.status and served.status.as_json(),
            "predictions": [answer.as_json() for answer in self.latest if self.feed.is_live],
            "recording": take and take.as_json(),
            "recordings": [
                {"id": one.id, "task": one.task, "label": one.label, "created": one.created, "samples": one.samples}
                for one in self.inbox.journal.recordings.values()
            ],
        }

    def _take(self, event: Event | None) -> None:
        if event is None or isinstance(event, Command):
            self._orders.obey(event)
            return
        try:
            for sample in self._current_sampler().samples(event, is_paced=not self.config.push):
                self.recorder.offer(sample)
                with self._arrival:
                    self.counts["skipped"] += len(self._unanswered)
                    self.newest, self._unanswered = sample, [sample]
                    self._arrival.notify()
                self._misfit = ""
        except InputError as error:
            self._misfit = describe(error)

    def _current_sampler(self) -> Framer | Windower:
        """A new one when the model turns out to take something else, as when the command line founds it."""
        spec, sampler, config = self.spec, self._sampler, self.config
        if spec and isinstance(spec, Signals) != self._takes_signals:
            raise InputError(f"the model takes {spec}, which its source does not give.")
        if not sampler or (spec and not (sampler.spec and takes_the_same(spec, sampler.spec))):
            if isinstance(spec, Pictures) or not self._takes_signals:
                sampler = Framer(spec if isinstance(spec, Pictures) else config.pictures)
            else:
                sampler = Windower(spec, window=config.window, channels=config.channels, rate_hz=config.rate)
            self._sampler = sampler
        if isinstance(sampler, Windower):
            sampler.is_settled = spec is not None
        return sampler

    def _predict(self, sample: LiveSample) -> Sequence[LivePrediction]:
        self.latest = answers = list(self.serving.predict(sample))
        for answer in answers:
            self.feed.send(frames.PREDICTION, frames.prediction(answer, sample.sequence))
        for listener in list(self.listeners) if answers else ():
            listener(answers)
        return answers
