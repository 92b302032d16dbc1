"""Find the inputs in a folder, and the class that each one's place or name gives it."""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from edgecl.data import pictures, videos
from edgecl.data.names import clean_name, natural_order
from edgecl.data.sensor import tables
from edgecl.data.source import Item, Source
from edgecl.data.spec import InputSpec, Pictures
from edgecl.errors import InputError
from edgecl.report import Report, listing

_VISUAL = pictures.SUFFIXES | videos.SUFFIXES
_CLUTTER = frozenset({"__macosx", "__pycache__", "@eadir", "lost+found", "thumbs.db", "desktop.ini"})
_SPLITS = frozenset({"train", "training", "test", "testing", "val", "valid", "validation"})


def labelled(root: Path, spec: InputSpec | None, report: Report) -> Source:
    """A subfolder per class, or else recordings and videos that are named after their class."""
    files = list(files_under(root))
    usable = _usable(root, files, spec)
    if nested := [path for path in usable if path.parent != root]:
        labels = {path: path.relative_to(root).parts[0] for path in nested}
        folders = set(labels.values())
        if all(folder.lower() in _SPLITS for folder in folders):
            raise InputError(f"{root} holds splits ({listing(sorted(folders))}), not classes; name one of them.")
        if empty := [path.name for path in _visible(root) if path.is_dir() and path.name not in folders]:
            report.warn(f"nothing to learn from in {listing(empty, 20)}, so not used as a class")
    else:
        labels = _named_after_class([path for path in usable if path.suffix.lower() not in pictures.SUFFIXES])
    if not labels:
        raise InputError(f"{root} has no class folders; pictures belong in {root / 'CLASS'}, a folder for each class.")
    if strays := [path.relative_to(root) for path in files if path not in labels]:
        report.warn(f"ignored, as not data in a class folder: {listing(strays)}")

    def recording(path: Path) -> str | None:
        if path.suffix.lower() not in pictures.SUFFIXES:
            return str(path)
        return str(path.parent) if path.parent.parent != root else None  # a subfolder of a class is one take

    names = {label: clean_name(label, "class") for label in set(labels.values())}
    items = [Item(str(path), path, names[label], recording(path)) for path, label in labels.items()]
    random.Random(0).shuffle(items)  # if the data outgrows the spool, each spool-full still holds every class
    return Source(str(root), iter(items), len(items), tuple(sorted(set(names.values()), key=natural_order)))


def unlabelled(root: Path, spec: InputSpec) -> list[Item]:
    return [Item(str(path), path) for path in _usable(root, list(files_under(root)), spec)]


def files_under(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every visible file, following links but not round in circles."""
    if (real := folder.resolve()) in above:
        return
    for entry in _visible(folder):
        yield from files_under(entry, above | {real}) if entry.is_dir() else [entry]


def _usable(root: Path, files: Sequence[Path], spec: InputSpec | None) -> list[Path]:
    """The files of the model's kind. A new model takes pictures, unless CSV files outnumber them."""
    kinds = Counter(path.suffix.lower() for path in files)
    visual = sum(kinds[suffix] for suffix in _VISUAL)
    wants_pictures = isinstance(spec, Pictures) if spec else visual >= max(1, kinds[".csv"] + kinds[".tsv"])
    if usable := [path for path in files if path.suffix.lower() in (_VISUAL if wants_pictures else tables.SUFFIXES)]:
        return usable
    if spec and files:
        raise InputError(
            f"{root} holds no {'pictures' if wants_pictures else 'CSV recordings'}, and this model takes {spec}."
        )
    raise InputError(f"{root} holds no pictures, videos or CSV recordings.")


def _named_after_class(paths: Sequence[Path]) -> dict[Path, str]:
    """ "ice_01", "ice_run1" and "ice (2)" are ice.

    So is "ice1", if every name is numbered like that and several classes remain.
    """
    labels = {path: re.sub(r"(?<=.)([ ._-]+(run|take|trial|rec)?\(?\d+\)?)+$", "", path.stem) for path in paths}
    stems = {path: label.rstrip("0123456789") for path, label in labels.items()}
    return (
        stems if len(set(stems.values())) > 1 and all("" != stems[path] != labels[path] for path in paths) else labels
    )


def _visible(folder: Path) -> list[Path]:
    entries = (path for path in folder.iterdir() if path.name[0] != "." and path.name.lower() not in _CLUTTER)
    return sorted(entries, key=lambda path: natural_order(path.name))
