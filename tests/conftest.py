import os
import shutil
from pathlib import Path

import pytest

from edgecl import EdgeclError, Model
from edgecl.cli import main
from tests.helpers import QUICK, pictures, write_folders

SHARED = Path(__file__).resolve().parents[2] / "shared"


def unavailable(reason):
    """Skip on a user's machine. CI has everything, so there it is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        unavailable("needs the development data in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def backbone_file():
    from edgecl.network import pretrained

    try:
        return pretrained.download()
    except EdgeclError as error:
        return unavailable(f"needs the pretrained backbone: {error}")


@pytest.fixture(scope="session")
def taught_once(tmp_path_factory):
    model = Model(tmp_path_factory.mktemp("taught") / "robot")
    model.learn("colour", pictures("colour", 60), **QUICK)
    return model.path


@pytest.fixture
def model(taught_once, tmp_path):
    """A small model of its own for each test, which knows the task "colour"."""
    return Model(shutil.copytree(taught_once, tmp_path / "robot"))


@pytest.fixture
def colours(tmp_path):
    return write_folders(tmp_path / "colours", *pictures("colour", 12, seed=5))


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and returns its exit code, stdout and stderr."""

    def run(*arguments):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return run
