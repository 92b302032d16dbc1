"""What `status` shows: the model's contents, and a picture of what its network sees."""

import io
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgecl.data import reader
from edgecl.data.spec import Pictures
from edgecl.errors import InputError
from edgecl.report import Report
from edgecl.results import LayerStatus, Status, TaskStatus, Version
from edgecl.store import durable
from edgecl.store.folder import Store
from edgecl.store.manifest import Manifest

PREVIEW_TILES, PREVIEW_TILE_SIDE = 36, 160


def status(store: Store) -> Status:
    with store.reading() as manifest:
        for file_id in (*manifest.slices, *(task.head for task in manifest.tasks)):
            store.files.verify(file_id)
    return Status(
        version=manifest.version,
        input=str(manifest.input),
        backbone=manifest.backbone_name,
        weights=manifest.weights,
        max_weights=manifest.max_weights,
        keep=manifest.keep,
        tasks=tuple(
            TaskStatus(name=task.name, classes=task.classes, weights=manifest.weights_of(task), lessons=task.lessons)
            for task in manifest.tasks
        ),
        layers=tuple(
            LayerStatus(
                name=layer, filters=manifest.filters(layer), free=free, initial=manifest.blueprint.widths[layer]
            )
            for layer, free in manifest.free.items()
        ),
        versions=tuple(map(version, store.history())),
    )


def version(manifest: Manifest) -> Version:
    return Version(version=manifest.version, created=manifest.created, change=manifest.change)


def preview(store: Store, path: Path, inputs: Sequence[Any], report: Report) -> None:
    durable.require_destination(path, ".png")
    with store.reading() as manifest:
        if not isinstance(manifest.input, Pictures):
            raise InputError(f"only a picture model has a preview, and this one takes {manifest.input}.")
        samples: Iterator[NDArray[Any]]
        if inputs:
            source = reader.open_unlabelled(inputs, manifest.input)
            samples = (sample.values for sample in reader.read(source, manifest.input, report))
        else:
            share = math.ceil(PREVIEW_TILES / len(manifest.tasks))
            samples = (
                sample
                for task in reversed(manifest.tasks)
                for file_id in task.kept[:1]
                for sample in np.random.default_rng(0).permutation(store.files.kept(file_id).values)[:share]
            )
        tiles = [Image.fromarray(sample) for sample in islice(samples, PREVIEW_TILES)]
    if not tiles:
        raise InputError("the model keeps no samples; name a picture to preview.")
    _contact_sheet(tiles).save(content := io.BytesIO(), "PNG")
    durable.write(path, content.getvalue())


def _contact_sheet(tiles: Sequence[Image.Image]) -> Image.Image:
    """Enlarged without smoothing, so that lost detail looks lost."""
    zoom, gap = max(1, PREVIEW_TILE_SIDE // max(tiles[0].size)), 4
    width, height = (side * zoom for side in tiles[0].size)
    columns = math.ceil(math.sqrt(len(tiles)))
    rows = math.ceil(len(tiles) / columns)
    sheet = Image.new("RGB", (columns * (width + gap) - gap, rows * (height + gap) - gap), "white")
    for index, tile in enumerate(tiles):
        row, column = divmod(index, columns)
        sheet.paste(
            tile.resize((width, height), Image.Resampling.NEAREST), (column * (width + gap), row * (height + gap))
        )
    return sheet
