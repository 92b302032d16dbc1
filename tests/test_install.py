"""Installing keeps a board's own packages, and `doctor` names what is wrong with them."""

import json
import os
from importlib import metadata

import pytest
import torch
from packaging.requirements import Requirement

from edgecl import doctor

JETPACK_6 = {"platform_release": "5.15.148-tegra", "platform_machine": "aarch64", "python_version": "3.10", "extra": ""}
HEALTHY = {
    "torch": ("2.5.0a0", ["Orin"]),
    "onnxruntime": ("1.19.0", ["CUDAExecutionProvider", "CPUExecutionProvider"]),
    "tensorrt": ("10.3.0", None),
}


def required(environment):
    requirements = map(Requirement, metadata.requires("edgecl"))
    return [wanted for wanted in requirements if not wanted.marker or wanted.marker.evaluate(environment)]


def test_a_jetson_keeps_its_own_torch_numpy_and_runtimes():
    on_board = {"torch": "2.5.0a0+872d972e41.nv24.8", "numpy": "1.26.4"}
    wanted = required(JETPACK_6)
    assert all(
        need.specifier.contains(on_board[need.name], prereleases=True) for need in wanted if need.name in on_board
    )
    assert not all(need.specifier.contains("2.0.0") for need in wanted if need.name == "numpy")
    assert not {"onnxruntime", "torchvision", "tensorrt", "opencv-python-headless"} & {need.name for need in wanted}
    assert "onnxruntime" in {need.name for need in required({"platform_release": "6.8.0-45-generic", "extra": ""})}


@pytest.fixture
def jetson(tmp_path, monkeypatch):
    """A healthy board. What the returned dict holds for a module is what importing it gives."""
    files = {
        "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 1",
        "proc/device-tree/model": "Jetson Orin Nano\0",
        "dev/video0": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    packages = dict(HEALTHY)

    def probe(module):
        if isinstance(found := packages.get(module, ("1.0", None)), ImportError):
            raise found
        return found

    monkeypatch.setattr(doctor, "ROOT", tmp_path)
    monkeypatch.setattr(doctor, "probe", probe)
    monkeypatch.setattr(doctor, "installed", lambda name: name == "onnxruntime-gpu")
    return packages


def problems():
    return {finding.subject: finding.fix for finding in doctor.examine().findings if finding.is_problem}


def test_a_healthy_board_passes(jetson, cli):
    jetson["cv2"] = ImportError("No module named 'cv2'")
    code, out, _ = cli("doctor")
    assert code == 0
    assert all(
        text in out
        for text in ("Jetson Orin Nano", "R36 (release), REVISION: 4.3", "on Orin", "video0", "for video files")
    )


@pytest.mark.parametrize(
    ("module", "found", "fix"),
    [
        ("torch", ("2.9.1", None), "NVIDIA's torch"),
        ("torch", ImportError("RuntimeError: Numpy is not available"), "numpy<2"),
        ("onnxruntime", ImportError("No module named 'onnxruntime'"), "onnxruntime-gpu"),
        ("tensorrt", ("8.6.2", None), "JetPack 6.1"),
    ],
)
def test_a_broken_package_fails_with_its_fix(jetson, cli, module, found, fix):
    jetson[module] = found
    assert list(problems()) == [module]
    assert fix in problems()[module]
    assert cli("doctor")[0] == 1


def test_two_onnx_runtimes_clash(jetson, monkeypatch):
    monkeypatch.setattr(doctor, "installed", lambda name: name.startswith("onnxruntime"))
    assert "pip uninstall onnxruntime onnxruntime-gpu" in problems()["onnxruntime packages"]


def test_a_forbidden_camera_names_the_group_to_join(jetson, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    monkeypatch.setattr(doctor.grp, "getgrgid", lambda gid: doctor.grp.struct_group(("video", "x", gid, [])))
    assert "usermod -aG video" in problems()["cameras"]


def test_the_real_machine_is_described(cli):
    findings = {finding["subject"]: finding["found"] for finding in json.loads(cli("doctor", "--json")[1])["findings"]}
    assert findings["torch"].startswith(torch.__version__)
