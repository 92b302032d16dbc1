"""TensorRT engines for what is being served. Until one is ready, or if none can be, ONNX Runtime answers."""

import functools
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from edgecl.errors import EdgeclError, describe
from edgecl.report import log
from edgecl.service.jobs import EngineJob
from edgecl.service.station import Station
from edgecl.service.supervisor import Supervisor


@functools.cache
def has_tensorrt() -> bool:
    return importlib.util.find_spec("tensorrt") is not None


class Engines:
    def __init__(self, stations: Sequence[Station], supervisor: Supervisor) -> None:
        self._stations, self._supervisor = stations, supervisor
        self._failed: dict[str, Path] = {}  # so that it is not tried for ever

    def wanted(self) -> Iterator[tuple[Station, Path]]:
        for station in self._stations if has_tensorrt() else ():
            if (path := station.serving.engine_path) and path != self._failed.get(station.name):
                yield station, path

    def provide(self, station: Station, path: Path, must_yield: Callable[[], bool]) -> None:
        """From the cache, or else by a build, which takes minutes."""
        serving = station.serving
        with suppress(EdgeclError, OSError):  # absent, or stale
            serving.adopt_engine(path)
            return
        job = EngineJob(model=station.config, tasks=[task.name for task in serving.served.tasks], path=str(path))
        if not (ended := self._supervisor.run(job, lambda: must_yield() or path != serving.engine_path)):
            return
        try:
            if ended.error:
                raise EdgeclError(ended.error)
            serving.adopt_engine(path)
            log.info("%s: now served by a TensorRT engine", station.name)
        except (EdgeclError, OSError) as error:
            self._failed[station.name] = path
            log.warning("%s: stays on ONNX Runtime, without an engine: %s", station.name, describe(error))
