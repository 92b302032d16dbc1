"""Build a TensorRT engine from an ONNX graph. Precision is in the graph, as TensorRT 11 requires."""

from pathlib import Path

from edgecl.errors import ExportError
from edgecl.packages import require
from edgecl.runtime.engine import LARGEST_BATCH, logger
from edgecl.store import durable

TIMING_CACHE = "edgecl-timing.cache"


def build_engine(graph: bytes, folder: Path) -> bytes:
    """The timing cache in `folder` spares later builds most of their kernel trials."""
    trt = require("tensorrt")
    builder = trt.Builder(logger())
    # TensorRT 10 has to be told, and for 11 there is no other kind of network.
    strongly_typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    network = builder.create_network(0 if strongly_typed is None else 1 << int(strongly_typed))
    parser = trt.OnnxParser(network, logger())
    if not parser.parse(graph):
        raise ExportError(f"TensorRT {trt.__version__} cannot read the graph: {parser.get_error(0)}")

    config, profile, given = (
        builder.create_builder_config(),
        builder.create_optimization_profile(),
        network.get_input(0),
    )
    profile.set_shape(given.name, *[(batch, *tuple(given.shape)[1:]) for batch in (1, 1, LARGEST_BATCH)])
    config.add_optimization_profile(profile)
    config.clear_flag(trt.BuilderFlag.TF32)  # it rounds FP32 to 10 bits

    path = folder / TIMING_CACHE
    for saved in (path.read_bytes() if path.is_file() else b"", b""):  # one from another GPU or version is refused
        cache = config.create_timing_cache(saved)
        if cache is not None and config.set_timing_cache(cache, ignore_mismatch=False):
            break

    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise ExportError(f"TensorRT {trt.__version__} could not build the engine; its messages are above.")
    durable.write(path, bytes(config.get_timing_cache().serialize()))
    return bytes(plan)
