"""What systemd and its journal expect of a service."""

import logging
import os
import socket
import sys
from contextlib import suppress

from edgecl.report import printable

PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4}  # syslog's; anything worse is 3


def notify(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
            sender.sendto(message.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)


def watchdog_s() -> float | None:
    return int(microseconds) / 1e6 if (microseconds := os.environ.get("WATCHDOG_USEC")) else None


class JournalHandler(logging.Handler):
    """One line for each message, which no name can break. The journal adds the time, and reads the priority."""

    def emit(self, record: logging.LogRecord) -> None:
        to_journal = "JOURNAL_STREAM" in os.environ and not sys.stderr.isatty()
        prefix = f"<{PRIORITIES.get(record.levelno, 3)}>" if to_journal else f"{record.levelname.lower()}: "
        trace = logging.Formatter().formatException(record.exc_info).splitlines() if record.exc_info else []
        with suppress(OSError):  # a log on a full disk must not stop the robot
            print(*(prefix + printable(line) for line in (record.getMessage(), *trace)), sep="\n", file=sys.stderr)
