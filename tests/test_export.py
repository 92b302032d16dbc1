import json
import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

from edgecl import EdgeclError, ExportError, InputError, Model
from edgecl.export import graph
from edgecl.network import spectrum
from edgecl.runtime.session import Session
from tests.helpers import KINDS, PRECISIONS, QUICK, pictures, scores, tones, unavailable


def opened(path):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session, json.loads(session.get_modelmeta().custom_metadata_map["edgecl"])


def test_a_raw_frame_scores_alike_with_only_the_metadata_to_go_by(tmp_path):
    x, y = pictures("shape", 15, side=60)
    frames = np.pad(x, ((0, 0), (10, 5), (40, 30), (0, 0)))
    model = Model(tmp_path / "robot")
    model.learn("shape", (frames, y), crop=(35, 8, 70, 64), size=(20, 14), **QUICK)
    model.export(tmp_path / "robot.onnx")

    session, metadata = opened(tmp_path / "robot.onnx")
    (left, top, width, height), size = (
        metadata["input"]["crop"],
        (metadata["input"]["width"], metadata["input"]["height"]),
    )
    cut = frames[:, top : top + height, left : left + width]
    batch = np.stack([Image.fromarray(frame).resize(size, Image.BILINEAR) for frame in cut])
    assert [(put.type, put.shape) for put in session.get_inputs()] == [("tensor(uint8)", ["batch", 14, 20, 3])]
    np.testing.assert_allclose(
        session.run(["scores/shape"], {"input": batch})[0], scores(model, "shape", frames), atol=1e-4
    )


def test_sensor_exports_take_raw_units(tmp_path):
    model = Model(tmp_path / "imu")
    model.learn("motion", tones(20), epochs=3, keep=0)
    model.export(tmp_path / "imu.onnx")
    x, _ = tones(5, seed=1)
    np.testing.assert_allclose(
        opened(tmp_path / "imu.onnx")[0].run(None, {"input": x})[0], scores(model, "motion", x), atol=1e-4
    )


def test_names_travel_inside_the_model_and_its_export(tmp_path):
    names, task = {"red": "bin10", "green": "Apple", "blue": "bin2"}, "../Größe <b>"
    x, y = pictures("colour", 40)
    model = Model(tmp_path / "robot")
    model.learn(task, (x, [names[label] for label in y]), **QUICK)
    model.export(tmp_path / "robot.onnx")
    session, metadata = opened(tmp_path / "robot.onnx")
    (probabilities,) = session.run([f"scores/{task}"], {"input": x[::40]})
    assert metadata["classes"] == {task: ["Apple", "bin2", "bin10"]}
    assert [metadata["classes"][task][index] for index in probabilities.argmax(1)] == list(names.values())
    assert [answer.label for answer in model.predict(x[::40])] == list(names.values())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["robot", "robot.onnx"]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_graph_is_what_the_boards_accept(exports, kind, precision):
    exported = onnx.load(exports(kind).paths[precision])
    onnx.checker.check_model(exported, full_check=True)
    assert (exported.ir_version, [(opset.domain, opset.version) for opset in exported.opset_import]) == (8, [("", 17)])

    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in exported.graph.initializer}
    makers = {node.output[0]: node for node in exported.graph.node}
    for node in exported.graph.node:
        if node.op_type.endswith("uantizeLinear"):
            assert constants[node.input[2]].dtype == np.int8
            assert not constants[node.input[2]].any()
        if node.op_type == "Conv" and onnx.helper.get_node_attr_value(node, "kernel_shape") != [1, spectrum.LENGTH]:
            weight = constants[makers[node.input[1]].input[0] if precision == "int8" else node.input[1]]
            assert weight.dtype == {"fp32": np.float32, "fp16": np.float16, "int8": np.int8}[precision]
            assert len(weight) % (16 if precision == "int8" else 8) == 0
            assert len(np.trim_zeros(weight.any((1, 2, 3)), "b")) > len(weight) - 16  # padding, but no free filters


def test_reduced_precision_shrinks_the_file(exports):
    fp32, fp16, int8 = (path.stat().st_size for path in exports("pretrained").paths.values())
    assert fp16 < 0.51 * fp32
    assert int8 < fp32 / 3


@pytest.mark.parametrize("kind", KINDS)
def test_the_oldest_supported_runtime_gives_the_same_answers(exports, kind, tmp_path):
    if not (folder := os.environ.get("EDGECL_OLDEST_ONNXRUNTIME")):
        unavailable("needs EDGECL_OLDEST_ONNXRUNTIME, a folder with the oldest onnxruntime; .ci/run makes one")
    made = exports(kind)
    np.savez(tmp_path / "x.npz", x=made.x)
    script = "import onnxruntime; print(onnxruntime.__version__); import edgecl.__main__"
    for path in made.paths.values():
        command = [sys.executable, "-c", script, "predict", path, tmp_path / "x.npz", "--json"]
        result = subprocess.run(command, env=os.environ | {"PYTHONPATH": folder}, capture_output=True, text=True)
        version, *answers = result.stdout.splitlines()
        assert version.startswith("1.19.")
        assert [json.loads(line)["label"] for line in answers] == [
            answer.label for answer in made.model.predict(made.x)
        ]


def test_an_export_that_is_right_only_for_single_samples_fails(model, tmp_path, monkeypatch):
    run = Session.__call__
    monkeypatch.setattr(Session, "__call__", lambda self, x: run(self, np.repeat(x[:1], len(x), axis=0)))
    with pytest.raises(ExportError, match=r"in fp16, task 'colour' gives the learner's label for only \d+"):
        model.export(tmp_path / "robot.onnx", precision="fp16")
    assert not (tmp_path / "robot.onnx").exists()


def test_a_model_that_keeps_nothing_needs_samples_for_int8(tmp_path, colours):
    model = Model(tmp_path / "robot")
    model.learn("colour", pictures("colour", 40), keep=0, **QUICK)
    with pytest.raises(InputError, match="--calibrate DATA"):
        model.export(tmp_path / "robot.onnx", precision="int8")
    result = model.export(tmp_path / "robot.onnx", precision="int8", calibrate=colours)
    assert (result.samples, result.agreement) == (36, 1)


def test_one_task_is_exported_without_the_others(model, tmp_path):
    alone = model.export(tmp_path / "alone.onnx")
    model.learn("shape", pictures("shape", 5), epochs=1)
    assert model.export(tmp_path / "one.onnx", tasks="colour").bytes == alone.bytes
    assert model.export(tmp_path / "all.onnx").tasks == ("colour", "shape")


def test_an_export_that_disagrees_replaces_nothing(model, tmp_path, monkeypatch):
    (path := tmp_path / "robot.onnx").write_bytes(b"the export in use")
    monkeypatch.setattr(graph, "ROOT_EPSILON", 10.0)
    with pytest.raises(ExportError, match="differ from the learner's by"):
        model.export(path)
    assert path.read_bytes() == b"the export in use"


@pytest.mark.parametrize("package", ["onnx", "onnxruntime"])
def test_a_missing_package_is_named(model, tmp_path, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(EdgeclError, match=f"pip install {package}"):
        model.export(tmp_path / "robot.onnx")
