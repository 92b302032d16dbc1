"""Whether the board can afford to learn just now."""

import glob
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from edgecl import memory
from edgecl.service.config import Config
from edgecl.units import MIB, parse_bytes, show_bytes

COOLING_CELSIUS = 8  # below the limit, before learning goes on
LEARNER_BYTES = 768 * MIB  # torch and the smallest batches
SPARE_BYTES = 128 * MIB  # that the machine must have left


def sysfs_number(path: Path) -> int | None:
    with suppress(OSError, ValueError):  # a sensor that is powered down cannot be read
        return int(path.read_bytes() or b"?")
    return None


def hottest_celsius(thermometers: Iterable[Path]) -> float | None:
    return max((reading / 1000 for reading in map(sysfs_number, thermometers) if reading is not None), default=None)


class Conditions:
    def __init__(self, config: Config) -> None:
        self._config, self._is_hot = config, False
        self.budget = parse_bytes(config.memory) if config.memory else None

    def celsius(self) -> float | None:
        return hottest_celsius(map(Path, glob.glob(self._config.thermometers)))  # noqa: PTH207

    def heat(self) -> str:
        """Why learning must pause, if it must."""
        celsius, limit = self.celsius(), self._config.hot_celsius
        self._is_hot = celsius is not None and celsius >= limit - COOLING_CELSIUS * self._is_hot
        if self._is_hot:
            return f"the board is hot, at {celsius:.0f} °C, and has to cool below {limit - COOLING_CELSIUS:.0f}"
        return ""

    def shortage(self, held: int, *, is_working: bool) -> str:
        """Why a learner that holds `held` bytes must not start, or must give its memory back."""
        needed = SPARE_BYTES + (0 if is_working else max(0, LEARNER_BYTES - held))
        if (available := max(0, memory.available_bytes())) < needed:
            return f"memory is short: {show_bytes(available)} is available, and learning needs {show_bytes(needed)}"
        return ""

    def is_over_budget(self, held: int) -> bool:
        return self.budget is not None and memory.resident_bytes() + held > self.budget
