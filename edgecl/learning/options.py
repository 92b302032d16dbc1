"""What a user may choose about a lesson. None of it is needed for a good result."""

import math
import os
from dataclasses import dataclass
from numbers import Integral

from edgecl.data.spec import Crop
from edgecl.errors import InputError
from edgecl.units import parse_bytes


@dataclass(frozen=True, kw_only=True)
class Options:
    """`edgecl.Model.learn` describes each."""

    backbone: str | os.PathLike[str] | None = None
    size: tuple[int, int] | None = None
    crop: Crop | None = None
    window: int | None = None
    channels: tuple[str, ...] | None = None
    rate: float | None = None
    replace: bool = False
    force: bool = False
    keep: int | None = None
    max_weights: int | None = None
    memory: int | str | None = None
    disk: int | str | None = None
    epochs: int | None = None
    seed: int = 0
    device: str = "auto"

    def __post_init__(self) -> None:
        for name, least in (("window", 1), ("epochs", 1), ("seed", 0), ("keep", 0), ("max_weights", 1)):
            if (value := getattr(self, name)) is not None:
                if not (isinstance(value, Integral) and int(value) >= least):
                    raise InputError(f"{name} must be a whole number, {least} or more; got {value!r}.")
                object.__setattr__(self, name, int(value))
        for name, length in (("size", 2), ("crop", 4)):
            if (values := getattr(self, name)) is not None:
                if len(values) != length or not all(isinstance(value, Integral) for value in values):
                    raise InputError(f"{name} must be {length} whole numbers; got {values!r}.")
                object.__setattr__(self, name, tuple(map(int, values)))
        if self.rate is not None and not 0 < self.rate < math.inf:
            raise InputError(f"rate must be a number of readings a second; got {self.rate!r}.")
        for amount in (self.memory, self.disk):
            parse_bytes(amount or 0)
