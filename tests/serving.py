"""What the daemon's tests share."""

import io
import socket
import threading
import time
from contextlib import contextmanager

from PIL import Image

from tests.helpers import pictures

PUSHED = {"push": "pictures", "backbone": "scratch", "size": 12, "epochs": 6}
TOKEN = "0123456789abcdef"


def png(picture):
    Image.fromarray(picture).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def push(service, label, seed=9):
    """The daemon's answers about one picture of the class, by task."""
    answers = service.client.call("POST", "samples", png(pictures([label], 1, seed)[0][0]))["predictions"]
    return {answer["task"]: answer for answer in answers}


def record(service, task, label, count=30):
    service.client.call("POST", "recording", {"task": task, "label": label, "seconds": 60})
    for seed in range(count):
        push(service, label, 100 + seed)
    return service.client.call("DELETE", "recording")


def learn(service, task, **options):
    return service.client.call("POST", "lessons", {"task": task, **options})["id"]


def listening(folder):
    """Settings for TCP on a free port of the loopback interface."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        (folder / "token").write_text(f"{TOKEN}\n")
        return {"listen": f"127.0.0.1:{probe.getsockname()[1]}", "token_file": "token"}


@contextmanager
def repeating(action, every_s):
    """In the background. Yields the list of its results, and raises what it raised."""
    results, failures, stop = [], [], threading.Event()

    def loop():
        try:
            while not stop.is_set():
                results.append(action())
                time.sleep(every_s)
        except Exception as error:
            failures.append(error)

    (thread := threading.Thread(target=loop)).start()
    try:
        yield results
    finally:
        stop.set()
        thread.join()
    assert not failures
