"""Runs a scenario's steps, and judges them and the budgets."""

import traceback
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from edgecl.errors import EdgeclError, InputError
from hil import budgets, kills, scenario
from hil.budgets import Verdict
from hil.faults import FAULTS
from hil.rigs import Rig
from hil.sabotage import SABOTAGE
from hil.scenario import Scenario
from hil.trial import Trial
from hil.waiting import FailedError


@dataclass(frozen=True, kw_only=True)
class Settings:
    rig: Callable[[], Rig]
    data: Path
    kills: int
    seed: int
    is_timing: bool


class Result:
    """It starts out failed, so that a run which is broken off cannot pass."""

    def __init__(self, name: str, found: Scenario) -> None:
        self.name, self.scenario = name, found
        self.steps = [Verdict("FAIL", "the run was broken off")] * len(found.steps)
        self.budgets: dict[str, Verdict] = {}
        self.trial: Trial | None = None


def read(path: Path) -> Scenario:
    """With every step and budget checked, before anything runs."""
    found = scenario.read(path)
    for step in found.steps:
        if not _action(step, found, 0):
            known = [f"{verb} TASK" for verb in ("teach", "check")] + [f"fault {name}" for name in (*FAULTS, "kill")]
            raise InputError(
                f"{path}: {step!r} is not a step on one of its tasks; there are {', '.join(known)} and export."
            )
    if unknown := found.budgets.keys() - budgets.TABLE.keys():
        raise InputError(f"{path}: there is no budget {min(unknown)!r}; there are {', '.join(budgets.TABLE)}.")
    return found


def run(result: Result, home: Path, folder: Path, settings: Settings) -> None:
    """Fills in `result`. After a step has failed, the rest would only echo it, so they are skipped."""
    found = result.scenario
    with ExitStack() as cleanup:
        for index, step in enumerate(found.steps):
            try:
                if not result.trial:
                    data = scenario.load(found, home, settings.data)
                    result.trial = Trial(found, data, folder, settings.rig, settings.seed, cleanup)
                result.steps[index] = _take(step, result.trial, settings)
            except Exception as error:
                is_expected = isinstance(error, FailedError | EdgeclError)
                result.steps[index:] = [Verdict("skipped", f"after {step!r} failed")] * (len(found.steps) - index)
                result.steps[index] = Verdict("FAIL", str(error) if is_expected else traceback.format_exc())
                break
    figures = budgets.figures(result.trial) if result.trial else {}
    for name in budgets.TABLE:
        result.budgets[name] = budgets.judge(name, figures.get(name), found.budgets, is_timing=settings.is_timing)


def _take(step: str, trial: Trial, settings: Settings) -> Verdict:
    action, started = _action(step, trial.scenario, settings.kills), trial.monitor.now()
    assert action
    action(trial)
    if step.startswith("fault"):
        trial.require_recovery()
    return Verdict("pass", f"from {started:.0f} s to {trial.monitor.now():.0f} s")


def _action(step: str, found: Scenario, kill_count: int) -> Callable[[Trial], None] | None:
    match step.split(maxsplit=1):
        case ["teach" | "check" as verb, task] if task in found.tasks:
            return partial(getattr(Trial, verb), task=task)
        case ["export"]:
            return Trial.export
        case ["fault", "kill"]:
            return partial(kills.kill, count=kill_count)
        case ["fault", name]:
            return FAULTS.get(name)
        case ["sabotage", name]:
            return SABOTAGE.get(name)
    return None
