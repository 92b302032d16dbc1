"""One HTML file, with its plots inside it."""

import base64
import io
import platform
from collections.abc import Iterable, Iterator, Sequence
from html import escape

from matplotlib.figure import Figure

from edgecl.store.folder import now
from hil.budgets import TABLE, Verdict
from hil.runner import Result
from hil.trial import Trial

STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; width: 100%; margin: 1rem 0 }
td, th { border-bottom: 1px solid #ddd; padding: .25rem .6rem; text-align: left }
img { width: 100% }
.pass { color: #176b2c } .FAIL { color: #b3261e; font-weight: bold } .skipped { color: #777 }
"""


def html(results: Sequence[Result], rig: str) -> str:
    marks = {verdict.mark for result in results for verdict in (*result.steps, *result.budgets.values())}
    mark = "FAIL" if "FAIL" in marks else "pass"
    return "\n".join(
        [
            f'<!doctype html><meta charset="utf-8"><title>edgecl: {mark}</title><style>{STYLE}</style>',
            f'<h1>edgecl on {escape(platform.node())}: <span class="{mark}">{mark}</span></h1>',
            f"<p>{now()}; {escape(platform.platform())}; microcontroller: {escape(rig)}</p>",
            *(part for result in results for part in _section(result)),
        ]
    )


def _section(result: Result) -> Iterator[str]:
    yield f"<h2>{escape(result.name)}</h2>"
    if trial := result.trial:
        tallies = [f"{name}: {count}" for name, count in sorted(trial.totals.items()) if name not in TABLE]
        yield f"<p>{escape('; '.join([f'data: {trial.data.origin}', *tallies]))}</p>"
    yield _table("Budget", ((f"{name}: {TABLE[name].meaning}", verdict) for name, verdict in result.budgets.items()))
    yield _table("Step", zip(result.scenario.steps, result.steps, strict=True))
    if trial:
        yield f'<img alt="Measurements over time" src="data:image/png;base64,{_plots(trial)}">'


def _table(heading: str, rows: Iterable[tuple[str, Verdict]]) -> str:
    cells = (f'<tr><td>{escape(name)}<td class="{mark}">{mark}<td>{escape(detail)}' for name, (mark, detail) in rows)
    return f"<table><tr><th>{heading}<th>Result<th>Figure{''.join(cells)}</table>"


def _plots(trial: Trial) -> str:
    marks = trial.monitor.marks
    series = {
        "accuracy, %": [(seconds, accuracy) for _, seconds, accuracy in trial.accuracies],
        "latency, ms": trial.monitor.latencies,
        "memory, MiB": [(mark.seconds, mark.memory_mib) for mark in marks],
        "°C": [(mark.seconds, mark.celsius) for mark in marks if mark.celsius],
        "power, W": [(mark.seconds, mark.watts) for mark in marks if mark.watts],
    }
    series = {name: points for name, points in series.items() if points}
    figure = Figure(figsize=(10, 0.5 + 1.4 * len(series)), layout="constrained")
    axes = figure.subplots(max(1, len(series)), sharex=True, squeeze=False)[:, 0]
    for axis, (name, points) in zip(axes, series.items(), strict=False):
        axis.plot(*zip(*points, strict=True), "o" if len(points) < 50 else ".", markersize=5 if len(points) < 50 else 2)
        axis.set(ylabel=name, ylim=(0, 1.1 * max(value for _, value in points) or 1))
        for start, stop in trial.lessons:
            axis.axvspan(start, stop, color="0.9", zorder=0)
    for task, seconds, accuracy in trial.accuracies:
        axes[0].annotate(task, (seconds, accuracy), (0, -14), textcoords="offset points", ha="center", parse_math=False)
    axes[-1].set_xlabel("seconds; the lessons of teach steps are shaded")
    figure.savefig(picture := io.BytesIO(), format="png", dpi=100)
    return base64.b64encode(picture.getvalue()).decode()
