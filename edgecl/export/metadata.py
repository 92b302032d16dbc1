"""What an exported file says about itself, so that it can be used with nothing else at hand."""

import msgspec

from edgecl.data.spec import InputSpec

KEY = "edgecl"
FORMAT = 1
INPUT_NAME = "input"


class Metadata(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    model_version: int
    input: InputSpec
    preprocessing: str
    classes: dict[str, tuple[str, ...]]
    """For each task, in the order of its scores."""


def output_name(task: str) -> str:
    return f"scores/{task}"
