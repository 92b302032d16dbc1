"""A picture of what a model's network sees."""

import io
import math
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from PIL import Image, ImageDraw

from edgecl.data import reader
from edgecl.data.spec import Pictures
from edgecl.errors import InputError
from edgecl.report import Report
from edgecl.store import durable
from edgecl.store.folder import Store
from edgecl.store.manifest import Manifest

MOST_TILES, TILES_PER_CLASS, COLUMNS = 60, 3, 6
TILE_SIDE, CAPTION, GAP = 192, 16, 4  # pixels

Tile = tuple[str, NDArray[Any]]


def preview(store: Store, path: Path, inputs: Sequence[Any], report: Report) -> None:
    durable.require_destination(path, ".png")
    with store.reading() as manifest:
        if not isinstance(spec := manifest.input, Pictures):
            raise InputError(f"only a picture model has a preview, and this one takes {spec}.")
        samples = reader.read(reader.open_unlabelled(inputs, spec), spec, report)
        given = ((Path(sample.name).name, sample.values) for sample in samples)
        tiles = list(islice(given if inputs else _kept(store, manifest), MOST_TILES))
    if not tiles:
        raise InputError("the model keeps no samples; name a picture to preview.")
    _contact_sheet(tiles).save(content := io.BytesIO(), "PNG")
    durable.write(path, content.getvalue())


def _kept(store: Store, manifest: Manifest) -> Iterator[Tile]:
    """A few of each class, from the newest task back."""
    for task in reversed(manifest.tasks):
        parts = map(store.files.kept, task.kept)
        rows = (
            row for kept in parts for row in zip(kept.labels[~kept.is_check], kept.values[~kept.is_check], strict=True)
        )
        for label, members in groupby(rows, key=lambda row: row[0]):
            for _, values in islice(members, TILES_PER_CLASS):
                yield f"{task.name}: {task.classes[label]}", values.copy()


def _contact_sheet(tiles: Sequence[Tile]) -> Image.Image:
    """Enlarged without smoothing, so that lost detail looks lost."""
    height, width = (side * max(1, TILE_SIDE // max(tiles[0][1].shape)) for side in tiles[0][1].shape[:2])
    across, down = width + GAP, height + CAPTION
    sheet = Image.new("RGB", (min(COLUMNS, len(tiles)) * across, math.ceil(len(tiles) / COLUMNS) * down), "white")
    for index, (caption, values) in enumerate(tiles):
        cell = Image.new("RGB", (width, down), "white")
        cell.paste(Image.fromarray(values).resize((width, height), Image.Resampling.NEAREST))
        ImageDraw.Draw(cell).text((2, height + 1), caption, "black")
        sheet.paste(cell, (index % COLUMNS * across, index // COLUMNS * down))
    return sheet
