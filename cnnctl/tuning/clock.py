"""Keeping to the time that was given, wherever the work is when it ends."""

import math
import time

from cnnctl.core.reporter import Reporter


class OutOfTimeError(Exception):
    """Not a `CnnctlError`, which would pass for a trial's own failure."""


class Clock(Reporter):
    """Long work reports several times a second, so a reporter can end it by raising."""

    def __init__(self, shown: Reporter, started: float, seconds: float) -> None:
        super().__init__(shown)
        self._shown, self._started, self.seconds = shown, started, seconds

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def left(self) -> float:
        return self.seconds - self.elapsed

    def check(self) -> None:
        if self.left <= 0:
            raise OutOfTimeError

    def tick(self) -> None:
        """Move the bar of the whole search, whose unit is a second."""
        self.check()
        self._shown.progress("Tuning", int(self.elapsed), math.ceil(self.seconds))

    def show(self, text: str) -> None:
        self._shown.notice(text)

    def progress(self, what: str, done: int, total: int) -> None:
        super().progress(what, done, total)
        if done != total:  # what is complete is about to be cached, for the next call
            self.check()
