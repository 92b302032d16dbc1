"""Decode pictures in order, large ones side by side, within a bound on memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgecl.data import pictures, videos
from edgecl.data.sensor import tables
from edgecl.data.source import Item, Sample
from edgecl.data.spec import Pictures
from edgecl.errors import InputError, UnreadableError
from edgecl.report import Report
from edgecl.units import MIB, show_bytes

WORTH_A_THREAD = MIB // 4  # of decoding; below it, handing over costs more than it saves
MOST_IN_FLIGHT = 200 * MIB
THREADS = min(6, os.cpu_count() or 1)

Room = Callable[[int], int]
"""Told the bytes that are wanted, it makes what room it can and answers how many are free."""


def samples(items: Iterable[Item], spec: Pictures, report: Report, room: Room | None) -> Iterator[Sample]:
    in_flight: deque[tuple[Item, int, Callable[[], NDArray[np.uint8]]]] = deque()

    def finish_oldest() -> Iterator[Sample]:
        item, _, result = in_flight.popleft()
        try:
            yield Sample(item.name, result(), item.label, item.recording)
        except UnreadableError as error:
            report.skip(item.name, error)

    def shortfall(cost: int) -> int:
        wanted = cost + sum(job[1] for job in in_flight)
        return wanted - room(wanted) if room and cost > WORTH_A_THREAD else 0

    with ThreadPoolExecutor(THREADS) as pool:
        for item, picture in _opened(items, report):
            cost = pictures.decoding_bytes(picture)
            most = max(1, min(2 * THREADS, MOST_IN_FLIGHT // cost))
            while in_flight and (len(in_flight) >= most or shortfall(cost) > 0):
                yield from finish_oldest()
            if not in_flight and (missing := shortfall(cost)) > 0:
                raise InputError(
                    f"{item.name} is {picture.width}x{picture.height}, too large to decode within the memory "
                    f"budget. Raise --memory by {show_bytes(missing + 16 * MIB)}, or shrink the picture."
                )
            job = partial(_prepare_and_close, picture, spec, item.name)
            in_flight.append((item, cost, pool.submit(job).result if cost > WORTH_A_THREAD else job))
        while in_flight:
            yield from finish_oldest()


def _prepare_and_close(picture: Image.Image, spec: Pictures, name: str) -> NDArray[np.uint8]:
    try:
        return np.array(pictures.prepare(picture, spec, name))
    finally:
        picture.close()


def first_sizes(items: Iterable[Item]) -> Iterator[tuple[int, int]]:
    """The width and height of each item's first picture."""
    for item in items:
        for _, picture in _opened([item], Report(quiet=True)):
            yield picture.size
            break


def _opened(items: Iterable[Item], report: Report) -> Iterator[tuple[Item, Image.Image]]:
    for item in items:
        try:
            if isinstance(item.content, Image.Image):
                yield item, item.content
            elif not isinstance(item.content, Path):
                yield item, pictures.from_array(item.content, item.name)
            elif item.content.suffix.lower() in tables.SUFFIXES:
                raise InputError(f"this model takes pictures, and {item.name} is not one.")
            elif item.content.suffix.lower() in videos.SUFFIXES:
                for index, frame in enumerate(videos.frames(item.content, report)):
                    yield replace(item, name=f"{item.name}[{index}]"), frame
            else:
                yield item, pictures.open_picture(item.content)
        except UnreadableError as error:
            report.skip(item.name, error)
