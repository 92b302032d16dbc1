"""Write the network's description out as an ONNX graph."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from edgecl.data.spec import InputSpec
from edgecl.export.metadata import INPUT_NAME, KEY, Metadata, output_name
from edgecl.network.graph import INPUT, ROOT_EPSILON, Floats, Head, Node, Slice, walk

OPSET, IR_VERSION = 17, 8  # what JetPack 6's TensorRT and ONNX Runtime accept


def build(metadata: Metadata, slices: Mapping[str, Slice], heads: Mapping[str, Head]) -> onnx.ModelProto:
    """One input, as the spec stores samples, and each task's probabilities."""
    model = helper.make_model(
        onnx.GraphProto(name="edgecl"),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="edgecl",
    )
    helper.set_model_props(model, {KEY: msgspec.json.encode(metadata).decode()})
    writer = _Writer(model.graph, slices)
    taps = {name for head in heads.values() for name in head.taps}
    activations = walk(writer.nodes, {INPUT: writer.input(metadata.input)}, taps, writer)
    for task, head in heads.items():
        writer.head(task, head, activations)
    return model


class _Writer:
    """Values are the names of tensors in the graph."""

    def __init__(self, graph: onnx.GraphProto, slices: Mapping[str, Slice]) -> None:
        self._graph = graph
        self.nodes = [node.within(slice_id) for slice_id, piece in slices.items() for node in piece.nodes]
        origins = ((piece, node) for piece in slices.values() for node in piece.nodes)
        self._origins = {linked.name: origin for linked, origin in zip(self.nodes, origins, strict=True)}
        self._features: dict[tuple[str, bytes], str] = {}

    def input(self, spec: InputSpec) -> str:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(spec.dtype))
        self._graph.input.append(helper.make_tensor_value_info(INPUT_NAME, kind, ["batch", *spec.shape]))
        x = self._op("Cast", INPUT_NAME, to=TensorProto.FLOAT)  # first: TensorRT cannot transpose uint8
        x = self._op("Reshape", x, np.array([0, *spec.map_size, spec.shape[-1]]))
        x = self._op("Transpose", x, perm=[0, 3, 1, 2])
        mean, std = (np.array(values, np.float32)[:, None, None] for values in (spec.mean, spec.std))
        return self._op("Div", self._op("Sub", x, mean), std)

    def convolve(self, node: Node, x: str) -> str:
        piece, stored = self._origins[node.name]
        return self._op(
            "Conv", x, *piece.folded(stored), kernel_shape=node.kernel, strides=[node.stride] * 2, pads=node.padding * 2
        )

    def add(self, x: str, shortcut: str) -> str:
        return self._op("Add", x, shortcut)

    def relu(self, x: str) -> str:
        return self._op("Relu", x)

    def max_pool(self, x: str) -> str:
        return self._op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def head(self, task: str, head: Head, activations: Mapping[str, str]) -> None:
        features = self._op(
            "Concat", *(self._pool(activations[name], matrix) for name, matrix in head.taps.items()), axis=1
        )
        logits = self._op("Gemm", features, head.weight, head.bias, transB=1)
        self._graph.node.append(helper.make_node("Softmax", [logits], [output_name(task)], axis=1))
        self._graph.output.append(
            helper.make_tensor_value_info(output_name(task), TensorProto.FLOAT, ["batch", len(head.bias)])
        )

    def _pool(self, x: str, matrix: Floats) -> str:
        """Tasks that tap the backbone alike share the result."""
        if (key := (x, matrix.tobytes())) not in self._features:
            cells = self._op("MatMul", self._op("Reshape", x, np.array([0, 0, -1])), matrix)
            cells = self._op("Add", self._op("Flatten", cells), np.array(ROOT_EPSILON, np.float32))
            self._features[key] = self._op("Sqrt", self._op("Div", cells, self._op("ReduceSum", cells, np.array([1]))))
        return self._features[key]

    def _op(self, kind: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        name = f"{kind}_{len(self._graph.node)}"
        names = []
        for position, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else f"{name}.{position}")
            if not isinstance(value, str):
                self._graph.initializer.append(numpy_helper.from_array(value, names[-1]))
        self._graph.node.append(helper.make_node(kind, names, [name], name=name, **attributes))
        return name
