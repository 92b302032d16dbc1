"""The `edgecl` command: parse, call, print."""

import os
import sys
from collections.abc import Sequence

from edgecl.cli import commands, console
from edgecl.cli.arguments import parser
from edgecl.errors import EdgeclError, InputError


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit code: 0, 2 for bad usage or input, and 1 for any other failure."""
    arguments = parser().parse_args(argv)
    try:
        with console.reporting() as progress:
            commands.COMMANDS[arguments.command](arguments, progress)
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
    """The entry point. All is flushed and closed by now, and unloading torch would only add to the wait."""
    code = main()
    sys.stderr.flush()
    os._exit(code)
