"""Methods side by side on continual-learning benchmarks: a table for each, and a plot.

Each run is a process of its own, on one thread. Its result is saved in --out, and is not measured twice.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import downloads
import numpy as np
from harness import heading, options, row
from matplotlib.figure import Figure
from sequences import BENCHMARKS

OURS = ("protect", "separate", "no-sparsity", "no-reads", "no-growth", "gescl", "secl", "stil", "gpm")
PEERS = ("naive", "replay", "packnet")


class Runs:
    """One method on one benchmark. Arrays are (seeds, tasks), in percent."""

    def __init__(self, results: list[dict[str, Any]]) -> None:
        self.results = results
        self.fresh = 100 * np.array([[now[-1] for now in result["accuracy"]] for result in results])
        self.final = 100 * np.array([result["accuracy"][-1] for result in results])
        tasks = self.final.shape[1]
        self.history = 100 * np.array(
            [[now + [None] * (tasks - len(now)) for now in result["accuracy"]] for result in results], float
        )

    def figures(self, separate: "Runs | None") -> list[str]:
        """Forgetting is the thesis's (2.46), over the times that a task was scored. Transfer is STIL's."""
        forgetting = (np.nanmax(self.history, axis=1) - self.final)[:, :-1].mean()
        gains = (self.fresh - separate.fresh)[:, 1:].mean(0) if separate and separate is not self else None
        forward = "" if gains is None else f"{gains.mean():+.1f} ± {gains.std(ddof=1) / len(gains) ** 0.5:.1f}"
        backward = (self.final - self.fresh)[:, :-1].mean()
        weights, peak, seconds = (
            np.mean([np.sum(one[key]) for one in self.results]) for key in ("weights", "peak_mib", "seconds")
        )
        return [
            f"{self.final.mean():.1f}",
            f"{forgetting:.1f}",
            forward,
            f"{backward:+.1f}",
            f"{weights / 1e6:.2f}M",
            f"{peak:.0f}",
            f"{seconds:.0f}",
        ]


def measured(arguments: Any, benchmark: str, method: str, seed: int) -> dict[str, Any]:
    epochs = [] if method in PEERS or not arguments.epochs else ["--epochs", str(arguments.epochs)]
    path = arguments.out / f"{'-'.join([benchmark, method, str(seed), *epochs[1:]])}.json"
    if not path.exists():
        python, script = (arguments.peer_python, "peers.py") if method in PEERS else (sys.executable, "ours.py")
        command = [
            python,
            Path(__file__).with_name(script),
            arguments.data,
            benchmark,
            method,
            f"--seed={seed}",
            *epochs,
        ]
        result = subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, stdout=subprocess.PIPE, check=True)
        path.write_bytes(result.stdout.splitlines()[-1])
    return json.loads(path.read_bytes())


def plot(benchmark: str, methods: dict[str, Runs], path: Path) -> None:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    course, cost = figure.subplots(1, 2, sharey=True)
    for method, runs in methods.items():
        scored = [now for now, row in enumerate(runs.history[0]) if not np.isnan(row[: now + 1]).any()]
        (line,) = course.plot(
            np.add(scored, 1), [runs.history[:, now, : now + 1].mean() for now in scored], "o-", label=method
        )
        cost.plot(
            np.mean([sum(one["seconds"]) for one in runs.results]), runs.final.mean(), "o", color=line.get_color()
        )
    course.set(title=benchmark, xlabel="tasks learned", ylabel="mean accuracy on them, %")
    cost.set(title="at the end", xlabel="processor seconds", xlim=0)
    figure.legend(loc="outside right")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--benchmarks", nargs="+", choices=BENCHMARKS, default=BENCHMARKS)
    parser.add_argument("--methods", nargs="+", choices=OURS + PEERS, default=["separate", "protect"])
    parser.add_argument("--epochs", type=int, help="for edgecl's methods, instead of the default schedule")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has avalanche-lib 0.6.0")
    parser.add_argument("--out", type=Path, default=Path("continual-results"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for benchmark in arguments.benchmarks:
        downloads.ensure(arguments.data, benchmark)
        seeds = range(arguments.seeds)
        methods = {
            method: Runs([measured(arguments, benchmark, method, seed) for seed in seeds])
            for method in arguments.methods
        }
        print(f"\n{benchmark}\n")
        heading("Method", "Accuracy, %", "Forgetting", "Forward", "Backward", "Weights", "Peak, MiB", "Seconds")
        for method, runs in methods.items():
            row(method, *runs.figures(methods.get("separate")))
        plot(benchmark, methods, arguments.out / f"{benchmark}.png")


if __name__ == "__main__":
    main()
