"""The `edgecl` command: parse, call, print."""

import gc
import os
import sys
from collections.abc import Sequence

from edgecl.cli import console
from edgecl.cli.arguments import parser
from edgecl.errors import EdgeclError, InputError


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit code: 0, 2 for bad usage or input, and 1 for any other failure."""
    arguments = parser().parse_args(argv)
    try:
        from edgecl.cli.commands import COMMANDS  # here, so that --help is instant and Ctrl-C is caught

        with console.reporting() as progress:
            COMMANDS[arguments.command](arguments, progress)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `edgecl predict ... | head`
        return 1
    except (EdgeclError, OSError) as error:
        console.error(error)
        return 2 if isinstance(error, InputError | PermissionError | NotADirectoryError) else 1
    except KeyboardInterrupt:
        console.error("interrupted. The model is at its last committed version.")
        return 130
    return 0


def run() -> None:
    """The entry point, which spares each command a few tenths of a second of Python's housekeeping."""
    gc.set_threshold(50_000)  # importing torch makes many objects and no garbage
    code = main()
    sys.stderr.flush()
    os._exit(code)  # all is written and closed, and torch need not be unloaded
