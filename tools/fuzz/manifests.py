"""Fuzz the manifest reader, and what is done with its result: python tools/fuzz/manifests.py -max_total_time=300"""

import copy
import json
import sys
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["edgecl"]):
    from edgecl.cli import text
    from edgecl.errors import EdgeclError
    from edgecl.store import envelope, manifest, overview
    from edgecl.store.folder import Store

SEEDS = [
    json.loads(path.read_bytes())["model"]
    for path in sorted(Path(__file__).parents[2].glob("tests/format-*/*/versions/*"))
]
ODD = [None, True, 0, -1, 1, 2**63, 1e308, "", "input", "0" * 64, [], {}, [0], [[]]]
NOWHERE = Store(Path("/nonexistent"))


def mutated(given: atheris.FuzzedDataProvider) -> bytes:
    """Changed in a few places, and sealed with the right checksum."""
    model = copy.deepcopy(given.PickValueInList(SEEDS))
    for _ in range(given.ConsumeIntInRange(1, 4)):
        parent, key, value = None, None, model
        while isinstance(value, dict | list) and value and (parent is None or given.ConsumeIntInRange(0, 3)):
            parent, key = value, given.PickValueInList([*value] if isinstance(value, dict) else [*range(len(value))])
            value = parent[key]
        if parent is None:
            break
        if given.ConsumeBool():
            parent[key] = copy.deepcopy(given.PickValueInList([*ODD, given.ConsumeUnicodeNoSurrogates(4)]))
        else:
            del parent[key]
    return envelope.seal(model, given.ConsumeIntInRange(1, manifest.FORMAT))


def one_input(data: bytes) -> None:
    try:
        read = manifest.decode(mutated(atheris.FuzzedDataProvider(data[1:])) if data[:1] > b"@" else data[1:])
    except (ValueError, EdgeclError):
        return
    assert manifest.decode(manifest.encode(read)) == read
    list(text.status(overview.describe(NOWHERE, read, ())))
    with suppress(EdgeclError):
        read.with_tasks(read.select(None)[1:], {})


if __name__ == "__main__":
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
