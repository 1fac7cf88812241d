"""Deferral of SIGINT and SIGTERM to a point where the training state can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType


@dataclass
class InterruptState:
    """The number of the deferred signal, or None if none has arrived."""

    signal_number: int | None = None

    def create_exception(self) -> BaseException:
        """Return the exception that ends the process as the signal would have."""
        return (
            KeyboardInterrupt() if self.signal_number == signal.SIGINT else SystemExit(128 + signal.SIGTERM)
        )


@contextmanager
def defer_interrupts(*, allow_second_sigint: bool) -> Iterator[InterruptState]:
    """Record SIGINT and SIGTERM during the context, and raise the signal's exception at its end.

    Args:
        allow_second_sigint: Whether a second Ctrl-C interrupts immediately. Under `torchrun` it must not,
            since all workers have to save and stop at the same step.
    """
    state = InterruptState()

    def record_signal(signal_number: int, frame: FrameType | None) -> None:
        if allow_second_sigint and state.signal_number == signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        state.signal_number = signal_number

    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    original_handlers = {number: signal.signal(number, record_signal) for number in signal_numbers}
    try:
        yield state
    finally:
        for number, handler in original_handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
    if state.signal_number is not None:
        raise state.create_exception()
