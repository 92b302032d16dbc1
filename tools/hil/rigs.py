"""A microcontroller that runs the reference firmware: a real one, or the same binary under simavr."""

import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import Protocol

import serial

from hil.waiting import UnavailableError

BAUD = 500_000
FIRMWARE = Path(__file__).with_name("firmware")
ARDUINO = Path("/usr/share/arduino/hardware/arduino/avr")
PACKAGES = "gcc gcc-avr avr-libc arduino-core-avr libsimavr-dev libelf-dev"


class Rig(Protocol):
    port: serial.Serial
    keeps_time: bool  # its clock runs at the speed of ours

    def reset(self) -> None: ...
    def close(self) -> None: ...


class RealRig:
    keeps_time = True

    def __init__(self, path: str) -> None:
        self.port = serial.Serial(path, BAUD, timeout=0.05, exclusive=True)

    def reset(self) -> None:
        """An Uno resets when DTR is asserted."""
        self.port.dtr = False
        time.sleep(0.1)
        self.port.dtr = True

    def close(self) -> None:
        self.port.close()


class SimulatedRig:
    keeps_time = False

    def __init__(self, built: Path) -> None:
        command = [built / "simulator", built / "reference.elf"]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        self.path = next(line.split()[1] for line in self._process.stdout or () if line.startswith("port "))
        self.port = serial.Serial(self.path, BAUD, timeout=0.05)

    def reset(self) -> None:
        self._process.send_signal(signal.SIGUSR1)

    def press_or_release_button(self) -> None:
        self._process.send_signal(signal.SIGUSR2)

    def close(self) -> None:
        self.port.close()
        with self._process:
            self._process.kill()


def build(folder: Path) -> Path:
    """Compile the sketch for an Uno, and the simulator."""
    core = ARDUINO / "cores/arduino"
    if not (shutil.which("avr-gcc") and core.is_dir() and Path("/usr/include/simavr").is_dir()):
        raise UnavailableError(f"the simulated rig needs: apt-get install {PACKAGES}")
    uno = ["-mmcu=atmega328p", "-DF_CPU=16000000L", f"-I{core}", f"-I{ARDUINO}/variants/standard"]
    language = ["-DDECIMAL_DIG=9", "-std=gnu++11", "-Os", "-flto"]  # Debian's core compiles only with the first two
    sources = [*core.glob("*.[cS]"), *core.glob("*.cpp"), "-xc++", FIRMWARE / "reference/reference.ino"]
    libraries = ["-I/usr/include/simavr", "-lsimavrparts", "-lsimavr"]
    for command in (
        ["avr-gcc", *uno, *language, *sources, "-o", folder / "reference.elf"],
        ["gcc", "-O2", FIRMWARE / "simulator.c", *libraries, "-o", folder / "simulator"],
    ):
        if (result := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise RuntimeError(result.stderr)
    return folder
