"""Ctrl-C and SIGTERM, handled so that a job stops without loss or litter."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

DUPLICATE_SECONDS = 1.0
"""A signal that follows another sooner than this is taken for a duplicate of it."""
TERMINATING = {signal.SIGTERM, getattr(signal, "SIGBREAK", signal.SIGTERM)}
"""On Windows nothing sends SIGTERM, and Ctrl-Break stands for it."""


class Stopped(KeyboardInterrupt):
    """A signal has ended the job wherever it was."""

    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.exit_code = 128 + (signal.SIGTERM if number in TERMINATING else number)


class Interrupted(Stopped):
    """A run has stopped in good order on a signal, and saved its work, on all ranks."""


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Within this context SIGTERM raises, as Ctrl-C does, so that half-written files go away."""
    raised_at = -math.inf

    def stop(number: int, frame: FrameType | None) -> None:
        nonlocal raised_at
        # `timeout` and launchers may send it twice, and the second would cut the clean-up short.
        if time.monotonic() - raised_at > DUPLICATE_SECONDS:
            raised_at = time.monotonic()
            raise Stopped("Stopped.", number)

    try:
        with _handling(stop, *TERMINATING):
            yield
    except Exception as error:
        # Raised inside an import or a library's callback, it may arrive as another exception.
        if raised_at > -math.inf:
            raise Stopped("Stopped.", signal.SIGTERM) from error
        raise


@contextmanager
def _handling(handler: Callable[[int, FrameType | None], None], *numbers: int) -> Iterator[None]:
    """Install a handler for a while. Off the main thread, which alone gets signals, do nothing."""
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, signal.SIG_DFL if earlier is None else earlier)


class Interrupts:
    """Lets a loop act on a signal when it is ready to. It has no effect outside a `with` block."""

    def __init__(self) -> None:
        self.number = 0
        """The first signal that came, or 0."""
        self._first_at = 0.0
        self._handlers: ExitStack | None = None

    def __enter__(self) -> None:
        self._handlers = ExitStack()

    def __exit__(self, *exception: object) -> None:
        if self._handlers:
            self._handlers.close()
        self._handlers = None

    def defer(self) -> None:
        """Make signals only set `number`, from now until the end of the `with` block."""
        if self._handlers:
            self._handlers.enter_context(_handling(self._note, signal.SIGINT, *TERMINATING))

    def _note(self, number: int, frame: FrameType | None) -> None:
        """Record the first signal. A later Ctrl-C interrupts at once."""
        if not self.number:
            self.number, self._first_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._first_at > DUPLICATE_SECONDS:
            raise KeyboardInterrupt
