"""What a model's first lesson fixes: its input and its backbone."""

from collections import Counter
from pathlib import Path

from edgecl.data import decoding, reader
from edgecl.data.sensor import columns, signals
from edgecl.data.source import Source
from edgecl.data.spec import SIDES, InputSpec, Pictures, Signals
from edgecl.errors import InputError
from edgecl.learning.options import Options
from edgecl.network import blueprints, pretrained, spectrum
from edgecl.store.files import TensorFiles
from edgecl.store.manifest import Manifest, SliceEntry

DEFAULT_SIDE = 96


def found(source: Source, options: Options, files: TensorFiles) -> Manifest:
    """A model without tasks."""
    spec = _choose_input(source, options)
    if isinstance(spec, Signals):
        backbone = spectrum.filter_bank(len(spec.channels))
        blueprint = blueprints.beside_spectrum(backbone_id := files.put_slice(backbone), spec.window)
    elif options.backbone != "scratch":
        backbone = pretrained.load(_backbone_file(options) or pretrained.download())
        blueprint = blueprints.on_resnet18(backbone_id := files.put_slice(backbone))
    else:
        blueprint = blueprints.from_scratch(*spec.map_size)
        return Manifest(input=spec, backbone=None, blueprint=blueprint, free=blueprint.widths, slices={})
    slices = {backbone_id: SliceEntry(weights=backbone.weights, filters={})}
    return Manifest(input=spec, backbone=backbone_id, blueprint=blueprint, free=blueprint.widths, slices=slices)


def require_match(manifest: Manifest, options: Options, files: TensorFiles) -> None:
    """Options that the first lesson fixed may be repeated, but not changed."""
    spec = manifest.input
    fixed: dict[str, object]
    if isinstance(spec, Signals):
        fixed = {"window": spec.window, "rate": spec.rate_hz, "channels": [*map(columns.key, spec.channels)]}
    else:
        fixed = {"size": (spec.width, spec.height), "crop": spec.crop}
    given = {name: getattr(options, name) for name in ("size", "crop", "window", "rate")}
    given["channels"] = options.channels and [*map(columns.key, options.channels)]
    if path := _backbone_file(options):
        given["backbone"], fixed["backbone"] = files.put_slice(pretrained.load(path)), manifest.backbone
    else:
        given["backbone"], fixed["backbone"] = options.backbone, manifest.backbone_name
    for name, value in given.items():
        if value is not None and value != fixed.get(name):
            raise InputError(
                f"--{name} differs from what this model's first lesson fixed ({spec}; backbone "
                f"{manifest.backbone_name}). Leave it out, or start a new model."
            )


def _backbone_file(options: Options) -> Path | None:
    return None if options.backbone is None or options.backbone in ("resnet18", "scratch") else Path(options.backbone)


def _choose_input(source: Source, options: Options) -> InputSpec:
    for_pictures = {"size": options.size, "crop": options.crop, "backbone": options.backbone not in (None, "scratch")}
    if reader.holds_signals(source, flat_arrays_too=not (options.size or options.crop)):
        for option in filter(for_pictures.get, for_pictures):
            raise InputError(f"{source.name} holds sensor recordings, and --{option} is for pictures; leave it out.")
        return signals.describe(source, options.window, options.channels, options.rate)
    if options.window or options.channels or options.rate:
        raise InputError(
            "--window, --channels and --rate are for sensor recordings, and --size and --crop for pictures."
        )
    size = options.size or (DEFAULT_SIDE, DEFAULT_SIDE)
    if not options.size and options.backbone == "scratch":
        sizes = Counter([options.crop[2:]] if options.crop else decoding.first_sizes(source.peek(9)))
        if max(own := max(sizes, key=sizes.__getitem__, default=size)) <= DEFAULT_SIDE:
            size = max(own[0], SIDES[0]), max(own[1], SIDES[0])
    return Pictures(width=size[0], height=size[1], crop=options.crop)
