"""How fast a source really delivers."""

from collections import deque

RATE_SPAN_S = 5.0


class RateMeter:
    """Frames or readings a second, by this machine's clock."""

    def __init__(self) -> None:
        self._marks: deque[tuple[float, int]] = deque()
        self.total = 0
        self.rate_hz: float | None = None

    def count(self, arrivals: int, clock: float) -> None:
        self.total += arrivals
        self._marks.append((clock, self.total))
        while clock - self._marks[0][0] > RATE_SPAN_S:
            self._marks.popleft()
        since, before = self._marks[0]
        self.rate_hz = (self.total - before) / (clock - since) if clock - since >= RATE_SPAN_S / 4 else None

    def restart(self) -> None:
        self._marks.clear()
        self.rate_hz = None
