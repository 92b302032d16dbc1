"""Write the network's description out as an ONNX graph."""

import functools
from collections.abc import Mapping

import msgspec
import numpy as np
import onnx
from onnx import TensorProto, helper

from edgecl.data.spec import InputSpec
from edgecl.export.familiarity import familiarity, texture
from edgecl.export.precision import Calibration, Fp16, Fp32, Int8, Value
from edgecl.export.writer import Writer
from edgecl.network import outputs
from edgecl.network.contest import Rivals
from edgecl.network.graph import INPUT, ROOT_EPSILON, Floats, Head, Slice, link, walk
from edgecl.runtime.metadata import INPUT_NAME, KEY, Metadata

OPSET, IR_VERSION = 17, 8  # what JetPack 6's TensorRT and ONNX Runtime accept
LENGTH_DELIMITED = 2  # protobuf's wire type for a message


def build(
    metadata: Metadata,
    slices: Mapping[str, Slice],
    heads: Mapping[str, Head],
    rivals: Rivals,
    calibration: Calibration | None,
) -> list[bytes]:
    """The file, in parts. One input, as the spec stores samples, and the metadata's outputs. Heads stay in FP32."""
    graph, constants = onnx.GraphProto(name="edgecl"), []

    def keep(constant: TensorProto) -> None:
        """Protobuf needs several times a message's size to serialise it, and joins messages that follow each other."""
        constants.append(onnx.GraphProto(initializer=[constant]).SerializeToString())

    op, linked = Writer(graph, keep), list(link(slices))
    filters = {node.name: (weight, bias) for node, weight, bias in linked}
    floating = Fp16 if metadata.precision == "fp16" else Fp32
    operations = Int8(op, filters, calibration) if calibration else floating(op, filters)

    taps = {name: matrix for head in heads.values() for name, matrix in head.taps.items()}
    given = _normalised(op, metadata.input)
    activations = walk([node for node, _, _ in linked], {INPUT: given}, taps, operations)
    textures = texture(op, given.name, metadata.input.map_size[1]) if metadata.familiarity else ""

    @functools.cache
    def features(tap: str, channels: int | None) -> str:
        x = activations[tap]
        return _pooled(
            op, operations.in_fp32(x), taps[tap], channels or min(x.channels, len(filters[tap][1])), x.channels
        )

    answers = {}
    for task, head in heads.items():
        joined = op("Concat", *(features(tap, head.channels(tap)) for tap in head.taps), axis=1)
        logits = op("Gemm", joined, head.weight, head.bias, transB=1)
        answers[outputs.scores(task)] = scores = op("Softmax", logits, axis=1)
        if head.spread:
            answers[outputs.familiarity(task)] = familiarity(
                op, head.spread, head.means, features=joined, logits=logits, scores=scores, textures=textures
            )
        if task in rivals:
            shared = op("Slice", joined, [0], [rivals[task][0].shape[1]], [1])
            answers[outputs.affinity(task)] = op("Gemm", shared, *rivals[task], transB=1)
    for name, shape in metadata.outputs.items():
        op.output(name, answers[name], shape)
    return _as_model(metadata, [graph.SerializeToString(), *constants])


def _as_model(metadata: Metadata, graph: list[bytes]) -> list[bytes]:
    """The model's other fields, then the graph as a field of known length."""
    model = onnx.ModelProto(
        opset_import=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION, producer_name="edgecl"
    )
    helper.set_model_props(model, {KEY: msgspec.json.encode(metadata).decode()})
    tag = model.GRAPH_FIELD_NUMBER << 3 | LENGTH_DELIMITED
    return [model.SerializeToString(), _varint(tag), _varint(sum(map(len, graph))), *graph]


def _varint(number: int) -> bytes:
    return bytes([number & 127 | 128]) + _varint(number >> 7) if number > 127 else bytes([number])


def _normalised(op: Writer, spec: InputSpec) -> Value:
    # Cast first, since TensorRT cannot transpose uint8.
    x = op("Cast", op.input(INPUT_NAME, spec.dtype, spec.shape), to=TensorProto.FLOAT)
    x = op("Transpose", op("Reshape", x, [0, *spec.map_size, spec.shape[-1]]), perm=[0, 3, 1, 2])
    mean, std = (np.array(values, np.float32)[:, None, None] for values in (spec.mean, spec.std))
    return Value(op("Div", op("Sub", x, mean), std), spec.shape[-1])


def _pooled(op: Writer, x: str, matrix: Floats, channels: int, padded: int) -> str:
    """A tap's features, as `Head` describes them."""
    cells = op("MatMul", op("Reshape", x, [0, 0, -1]), matrix)
    if padded > channels:
        cells = op("Slice", cells, [0], [channels], [1])
    cells = op("Add", op("Flatten", cells), ROOT_EPSILON)
    return op("Sqrt", op("Div", cells, op("ReduceSum", cells, [1])))
