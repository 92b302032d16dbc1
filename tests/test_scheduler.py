"""The daemon's parts in one process, for what cannot be brought about from outside."""

import threading
from concurrent.futures import Future
from contextlib import ExitStack, closing
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from PIL import Image

from edgecl import memory
from edgecl.report import Report
from edgecl.sensors.sensor import Frame
from edgecl.service import engines, learner, recorder, scheduler, supervisor
from edgecl.service.conditions import Conditions
from edgecl.service.config import Config, ModelConfig
from edgecl.service.serving import Served
from edgecl.service.station import Station
from edgecl.units import MIB
from hil.waiting import until
from tests.helpers import QUICK, pictures


@pytest.fixture
def station(model):
    with closing(
        Station("robot", ModelConfig(path=str(model.path), push="pictures", epochs=2), threads=1, disk=MIB)
    ) as made:
        made.serving.refresh()
        yield made
        made.serving.served = Served()  # lets go of any engine


@pytest.fixture
def running(station):
    """Starts a scheduler."""
    with ExitStack() as cleanup:

        def start(**settings):
            conditions, stopping = Conditions(Config(thermometers="/nowhere", **settings)), threading.Event()
            made = scheduler.Scheduler([station], supervisor.Supervisor(conditions, 1, stopping))
            (thread := threading.Thread(target=made.run)).start()
            cleanup.callback(thread.join)
            cleanup.callback(stopping.set)
            return lambda: made.as_json(station, station.inbox.journal.lessons[1])

        yield start


def show(station, label, seed=0):
    return station.push(Frame(picture=Image.fromarray(pictures([label], 1, seed)[0][0])))


def queue_a_lesson(station):
    station.record("colour", "red", seconds=60)
    for seed in range(5):
        show(station, "red", seed)
    station.recorder.stop()
    station.learn("colour", is_forced=True).result()


def test_learning_waits_for_memory_and_gives_it_back_when_it_runs_short(station, running, monkeypatch):
    available = [500 * MIB]
    monkeypatch.setattr(memory, "available_bytes", lambda: available[0])
    queue_a_lesson(station)
    lesson = running()
    until("the pause", lambda: "memory is short" in lesson()["message"])
    available[0] = 4000 * MIB
    until("the start", lambda: lesson()["state"] == "running")
    available[0] = 50 * MIB
    until("the learner's exit", lambda: lesson()["state"] == "paused" and not station.running)
    available[0] = 4000 * MIB
    until("the end", lambda: lesson()["state"] == "done")


def test_the_daemon_and_its_learner_share_one_budget(station, running):
    queue_a_lesson(station)
    lesson = running(memory=memory.resident_bytes() + 200 * MIB)
    assert until("the failure", lambda: lesson()["state"] == "failed" and lesson()["message"]).endswith("budget")
    assert station.inbox.journal.recordings


def test_a_slow_disk_costs_counted_samples_and_never_blocks_the_source(station, monkeypatch):
    monkeypatch.setattr(recorder, "MOST_UNWRITTEN_BYTES", 4 * 12 * 12 * 3)
    station.clerk.submit((blockage := Future()).result)
    take = station.record("colour", "red", seconds=60)
    assert all(show(station, "red", seed) for seed in range(10))
    assert take.saved == 0
    blockage.set_result(None)
    station.recorder.stop().ended.result()
    assert (take.saved, take.dropped, station.counts["unrecorded"]) == (4, 6, 6)


def test_an_engine_is_built_afterwards_and_swapped_in(cuda, model, station, running, monkeypatch):
    class InThisProcess(SimpleNamespace):
        """A learner that can see the stand-ins for the GPU."""

        def give(self, job):
            jobs.append(job)

        def wait(self, seconds):
            return learner._attempt(jobs[-1], Report())

    jobs = []
    monkeypatch.setattr(engines, "has_tensorrt", lambda: True)
    monkeypatch.setattr(supervisor, "Worker", lambda threads: InThisProcess(close=lambda: None))

    (at_first,) = show(station, "red")
    running()
    (answer,) = until("the engine", lambda: (now := show(station, "red"))[0].device == "tensorrt" and now)
    assert at_first.device == "cpu"
    assert np.allclose([*answer.scores.values()], [*at_first.scores.values()], atol=1e-4)

    model.learn("shape", pictures("shape", 5), **QUICK)
    for selection in (None, ["colour"]):  # the second finds its engine in the cache
        station.serving.select(selection)
        station.serving.refresh()
        until("an engine", lambda: show(station, "red")[0].device == "tensorrt")
    assert [job.tasks for job in jobs] == [["colour"], ["colour", "shape"]]
    assert msgspec.json.decode(msgspec.json.encode(jobs[0]), type=type(jobs[0])) == jobs[0]
