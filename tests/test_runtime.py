"""Predicting from an ONNX file."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

from edgecl import InputError
from edgecl.runtime import Predictor
from tests.helpers import KINDS, PRECISIONS, pictures, scores

HAS_CUDA = "CUDAExecutionProvider" in onnxruntime.get_available_providers()


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("kind", KINDS)
def test_raw_input_in_batches_of_1_2_and_9_gets_the_learners_answers(exports, kind, precision):
    made = exports(kind)
    predictor, expected = Predictor(made.paths[precision]), scores(made.model, "first", made.x)
    for size in (1, 2, 9, 2):
        rows = slice(size, 2 * size)
        found = scores(predictor, "first", made.x[rows])
        assert np.array_equal(found.argmax(1), expected[rows].argmax(1))
        assert abs(found - expected[rows]).max() < {"fp32": 1e-4, "fp16": 0.01, "int8": 0.2}[precision]
    assert (
        predictor.evaluate("first", (made.x, made.y)).confusion
        == made.model.evaluate("first", (made.x, made.y)).confusion
    )


def test_reused_buffers_never_leak_into_another_answer(exports):
    made = exports("scratch")
    predictor = Predictor(made.paths["fp32"])
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(predictor.scores, np.tile(made.x, (10, 1, 1, 1))[:, None]))
    expected = np.tile(scores(made.model, "first", made.x), (10, 1))
    np.testing.assert_allclose([result["first"][0] for result in results], expected, atol=1e-4)


def test_readings_that_overflow_get_no_answer(exports):
    with pytest.raises(InputError, match="too large to compute with"):
        Predictor(exports("signals").paths["fp32"]).predict(np.full((64, 3), 1e30))


def test_onnx_runtime_is_told_not_to_report_home(exports, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    Predictor(exports("scratch").paths["fp32"])
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_scores_refuses_a_batch_that_is_not_prepared(exports):
    with pytest.raises(InputError, match=r"uint8 \(12, 12, 3\), and got float64"):
        Predictor(exports("scratch").paths["fp32"]).scores(pictures("colour", 1)[0] / 255)


def test_predicting_from_an_export_never_imports_torch_and_names_its_device(exports, colours):
    script = "import sys; from edgecl.cli import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    arguments = "predict", exports("scratch").paths["int8"], colours / "red" / "0.png", "--json", "--device", "cpu"
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert result.returncode == 0
    assert (json.loads(result.stdout)["label"], json.loads(result.stdout)["device"]) == ("red", "cpu")


@pytest.mark.skipif(HAS_CUDA, reason="this ONNX Runtime has CUDA")
@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_a_gpu_that_is_asked_for_and_absent_is_an_error(exports, cli, colours, device):
    code, out, err = cli("predict", exports("scratch").paths["fp32"], colours, "--device", device)
    assert (code, out) == (2, "")
    assert f"device {device} was asked for" in err


@pytest.mark.skipif(not HAS_CUDA, reason="needs onnxruntime-gpu and a GPU")
@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_gpu_providers_give_the_learners_labels(exports, device):
    made = exports("pretrained")
    for path in made.paths.values():
        answers = Predictor(path, device=device).predict(made.x)
        assert [(answer.label, answer.device) for answer in answers] == [
            (answer.label, device) for answer in made.model.predict(made.x)
        ]


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        ("cut", "cannot load"),
        ("empty", "cannot load"),
        ("foreign", "not written by `edgecl export`"),
        ("newer", "format 2"),
    ],
)
def test_a_wrong_file_is_named(exports, cli, colours, tmp_path, harm, message):
    exported = onnx.load(exports("scratch").paths["fp32"])
    properties = {"foreign": {}, "newer": {"edgecl": '{"format": 2}'}}
    if harm in properties:
        onnx.helper.set_model_props(exported, properties[harm])
    (path := tmp_path / "robot.onnx").write_bytes(exported.SerializeToString()[: {"cut": 1000, "empty": 0}.get(harm)])
    code, _, err = cli("predict", path, colours)
    assert code == 2
    assert message in err
