"""What the benchmarks share: their options, whole commands timed, and tables."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from edgecl.packages import require

onnxruntime = require("onnxruntime")
sys.path.append(str(Path(__file__).parents[1]))  # the daemon's benchmarks use the hardware harness's parts

# A child's high-water mark starts from its parent's, so a small process in between does the measuring.
MEASURE = """
import resource, subprocess, sys
code = subprocess.run(sys.argv[1:]).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(code)
"""


class Run(NamedTuple):
    lines: list[str]
    seconds: float
    peak_mib: float

    @property
    def json(self) -> Any:
        return json.loads(self.lines[-1])


def python(*arguments: object) -> Run:
    """Run a whole command, start-up included."""
    started = time.perf_counter()
    command = [sys.executable, "-S", "-c", MEASURE, sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return Run(result.stdout.splitlines(), time.perf_counter() - started, int(result.stderr.split()[-1]) / 1024)


def edgecl(*arguments: object) -> Run:
    return python("-m", "edgecl", *arguments, "--json")


def options(description: str | None, *, seeds: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    if seeds:
        parser.add_argument("--seeds", type=int, default=3)
    return parser


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="edgecl-benchmark-") as folder:
        yield Path(folder)


def heading(*titles: str) -> None:
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
