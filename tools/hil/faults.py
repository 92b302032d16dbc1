"""What goes wrong in the field. Most faults strike while a throwaway task, the drill, is being taught."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from edgecl.errors import EdgeclError
from edgecl.store.folder import Store
from hil.board import Board
from hil.camera import Camera
from hil.trial import Trial
from hil.waiting import FailedError, require, until

DRILL = "drill"
DAY_S = 86_400


def drill_classes(trial: Trial) -> list[str]:
    return next(iter(trial.scenario.tasks.values()))[:2]


def drill_clips(trial: Trial, label: str) -> list[Any]:
    clips = trial.data.taught[label]
    return [clips[0][: 2 * len(trial.data.checked[label][0])]] if isinstance(trial.source, Board) else clips[:4]


def record_drill(trial: Trial, midway: Callable[[], None] = lambda: None) -> None:
    first, second = drill_classes(trial)
    trial.record(DRILL, first, drill_clips(trial, first), midway)
    trial.record(DRILL, second, drill_clips(trial, second))


def learn_drill(trial: Trial) -> int:
    """Forced, since a handful of samples may well make the drill worse."""
    return int(trial.service.client.call("POST", "lessons", {"task": DRILL, "force": True})["id"])


def noise(trial: Trial) -> None:
    def garble(frame: bytes) -> bytes:
        place = trial.rng.randrange(len(frame))
        return frame[:place] + trial.rng.randbytes(trial.rng.randint(1, 40)) + frame[place + 1 :]

    _on_a_bad_line(trial, garble)


def cut(trial: Trial) -> None:
    _on_a_bad_line(trial, lambda frame: frame[: trial.rng.randrange(len(frame))])


def unplug(trial: Trial) -> None:
    board = _board(trial)

    def replug() -> None:
        board.cable.socket.unplug()
        until("the daemon to notice", lambda: "does not exist" in trial.service.status()["source"]["message"])
        board.cable.socket.plug()

    _interrupt_a_recording(trial, replug)


def reset(trial: Trial) -> None:
    _interrupt_a_recording(trial, _board(trial).rig.reset)


def stall(trial: Trial) -> None:
    camera, service = trial.source, trial.service
    if not isinstance(camera, Camera):
        raise FailedError("this fault needs a camera")

    def freeze() -> None:
        camera.is_stalled = True
        stalled = until("the stall to show", lambda: (now := service.status())["source"]["state"] == "stalled" and now)
        require(not stalled["predictions"], "the last frame is still being answered")
        until("the camera to be reopened", lambda: service.status()["counts"].get("reopened"))
        require(service.status()["source"]["received"] == stalled["source"]["received"], "a frame was used again")
        camera.is_stalled = False
        camera.connect(service)

    record_drill(trial, freeze)


def disk(trial: Trial) -> None:
    assert trial.disk
    record_drill(trial)
    trial.thermometers.set(150)  # holds the lesson until the disk is full
    lesson = learn_drill(trial)
    with trial.disk.full():
        trial.thermometers.set(0)
        until("the lesson to wait for space", lambda: "space" in trial.service.lesson(lesson, "paused")["message"])
        with suppress(EdgeclError):
            record_drill(trial)
            raise FailedError("a recording was accepted on a full disk")
        trial.require_recovery()
    trial.service.lesson(lesson)


def clock(trial: Trial) -> None:
    def jump(days: int) -> None:
        assert trial.clock
        trial.clock.jump_to(days * DAY_S)

        def has_jumped() -> bool:
            task, label = next((task, labels[0]) for task, labels in trial.scenario.tasks.items())
            trial.source.ask(trial.service, task, trial.data.checked[label][0])
            return bool(round((trial.service.status()["predictions"][0]["time"] - time.time()) / DAY_S) == days)

        until("the daemon's clock to jump", has_jumped)

    record_drill(trial)
    lesson = learn_drill(trial)
    jump(-400)
    trial.service.lesson(lesson)
    jump(400)
    record_drill(trial)
    jump(0)


def heat(trial: Trial) -> None:
    service = trial.service
    record_drill(trial)
    service.lesson(lesson := learn_drill(trial), "running")
    trial.thermometers.set(150)
    require("hot" in service.lesson(lesson, "paused")["message"], "the pause gives no reason")
    until("the learner to stop", lambda: (learner := service.learner()) and learner.status() == "stopped")
    trial.require_recovery()
    trial.thermometers.set(0)
    service.lesson(lesson)


def damage(trial: Trial) -> None:
    """A bit flips in the drill's newest head, and the board restarts."""
    service, versions = trial.service, []
    for _ in range(1 if DRILL in service.status()["active"] else 2):
        record_drill(trial)
        versions.append(service.lesson(learn_drill(trial))["outcome"]["version"])
    trial.count_losses()
    with (store := Store(trial.model_folder)).reading() as manifest:
        whole = (path := store.files.path(manifest.select(DRILL)[0].head)).read_bytes()
    path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    service.kill()
    status = service.start().status()
    require(status["active"][DRILL] < versions[-1], "the damaged file is being served")
    require(
        any(f"'{versions[-1]}: teach more of {DRILL}" in text for text in status["warnings"]), "the lesson is not named"
    )
    trial.require_recovery()
    path.write_bytes(whole)
    until("the restored file to be served", lambda: service.status()["active"][DRILL] == versions[-1])


def _on_a_bad_line(trial: Trial, spoil: Callable[[bytes], bytes]) -> None:
    board, (label, _) = _board(trial), drill_classes(trial)
    before = trial.service.status()["counts"]
    board.restart()
    board.cable.harm = lambda frame: spoil(frame) if trial.rng.random() < 0.03 else frame
    try:
        board.order(b"r", DRILL, label)
        for _ in range(2):
            board.play(drill_clips(trial, label)[0])
        board.order(b"r")
    finally:
        board.cable.harm = bytes
    trial.note_acknowledged()
    after = trial.service.status()["counts"]
    require(all(after.get(cause, 0) > before.get(cause, 0) for cause in ("noise", "lost")), "the harm was not counted")


def _interrupt_a_recording(trial: Trial, strike: Callable[[], None]) -> None:
    board, (label, _), service = _board(trial), drill_classes(trial), trial.service
    board.restart()
    board.order(b"r", DRILL, label)
    board.play(drill_clips(trial, label)[0])
    strike()
    take = until("the recording to end", lambda: (take := service.status()["recording"])["ended"] and take)
    require(take["samples"], "the samples from before the fault were not kept")
    trial.acknowledged[take["id"]] = take["samples"]


def _board(trial: Trial) -> Board:
    if not isinstance(trial.source, Board):
        raise FailedError("this fault needs a serial source")
    return trial.source


FAULTS = {fault.__name__: fault for fault in (noise, cut, unplug, reset, stall, disk, clock, heat, damage)}
