"""The table of budgets, and a trial's figures against it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from hil.board import Board
from hil.trial import Trial

Mark = Literal["pass", "FAIL", "skipped"]


class Budget(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    least: float | None = None
    most: float | None = None
    unit: str
    meaning: str
    is_timed: bool = False  # it depends on how fast, and how busy, the machine is


class Verdict(NamedTuple):
    mark: Mark
    detail: str


TABLE = msgspec.toml.decode(Path(__file__).with_name("budgets.toml").read_bytes(), type=dict[str, Budget])


def figures(trial: Trial) -> dict[str, float | None]:
    monitor, source = trial.monitor, trial.source
    latencies = [milliseconds for _, milliseconds in monitor.latencies]
    round_trips = source.round_trips_ms if isinstance(source, Board) and source.rig.keeps_time else []
    return {
        "accuracy": min((accuracy for _, _, accuracy in trial.accuracies), default=None),
        **{name: trial.worst.get(name) for name in ("forgetting", "score_change", "export_difference")},
        **{name: trial.totals[name] for name in ("dropped", "lost_samples")},
        "repeated_lessons": trial.totals.get("repeated_lessons"),
        "latency_p50": _percentile(latencies, 50),
        "latency_p99": _percentile(latencies, 99),
        "round_trip_p99": _percentile(round_trips, 99),
        "lesson_seconds": _most(stop - start for start, stop in trial.lessons),
        "peak_memory": _most(100 * mark.memory_mib / trial.memory_budget_mib for mark in monitor.marks),
        "temperature": _most(mark.celsius for mark in monitor.marks),
        "lesson_energy": _most(monitor.joules(*lesson) for lesson in trial.lessons),
    }


def judge(name: str, figure: float | None, overrides: Mapping[str, float], *, is_timing: bool) -> Verdict:
    budget = TABLE[name]
    limit = overrides.get(name, budget.least if budget.most is None else budget.most)
    assert limit is not None
    allowed = f"at {'least' if budget.most is None else 'most'} {limit:g} {budget.unit}".strip()
    if figure is None:
        return Verdict("skipped", f"not measured; {allowed}")
    if budget.is_timed and not is_timing:
        return Verdict("skipped", f"{figure:.4g}, not judged; {allowed}")
    holds = figure >= limit if budget.most is None else figure <= limit
    return Verdict("pass" if holds else "FAIL", f"{figure:.4g}; {allowed}")


def _percentile(values: list[float], rank: float) -> float | None:
    return float(np.percentile(values, rank)) if values else None


def _most(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)
