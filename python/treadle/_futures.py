"""Futures, and the two threads behind them: one settles them, and one runs users' callbacks.

They are two so that a callback may wait for another future.
"""

import concurrent.futures
import contextlib
import logging
import os
import queue
import threading
from collections.abc import Callable, Generator
from typing import Any

from treadle import _native
from treadle._errors import Cancelled, Closed
from treadle._outputs import Outputs

_EXITING = Closed("the request was given up, as the process is exiting")


class Future(concurrent.futures.Future[Outputs]):
    """A request's result to come: a `concurrent.futures.Future` that can also be awaited. Safe from any thread."""

    def __init__(self, pending: _native.Pending, positions: dict[str, int]) -> None:
        super().__init__()
        self._pending = pending
        self._positions = positions
        _threads.watch(self)

    def cancel(self) -> bool:
        """Cancels the request unless it has started, and says whether it is cancelled."""
        with self._condition:  # So that a second canceller never sees the request cancelled and the future not.
            return super().cancel() if self._pending.cancel() else self.cancelled()

    def result(self, timeout: float | None = None) -> Outputs:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._pending.check_process()
        error = super().exception(timeout)
        if error is _EXITING and threading.current_thread() is not threading.main_thread():
            raise SystemExit  # The one way for a thread to end that Python does not report.
        return error

    def add_done_callback(self, fn: Callable[["Future"], object]) -> None:
        """Calls `fn` on Treadle's callback thread, or here if the future is done. It may call or close any model."""
        if self.done():
            _run_callback(fn, self)
        else:
            super().add_done_callback(lambda _: _threads.callbacks.put((fn, self)))

    def __await__(self) -> Generator[Any, None, Outputs]:
        import asyncio

        if not self.done():
            loop = asyncio.get_running_loop()
            done = asyncio.Event()

            def wake(_: object) -> None:
                with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
                    loop.call_soon_threadsafe(done.set)

            super().add_done_callback(wake)
            try:
                yield from done.wait().__await__()
            except asyncio.CancelledError:
                self.cancel()
                raise
        if self.cancelled():
            raise asyncio.CancelledError
        return self.result()

    def _settle(self) -> None:
        try:
            outputs = Outputs(self._positions, self._pending.take())
        except Cancelled:
            super().cancel()
            self.set_running_or_notify_cancel()
        except SystemExit:
            self.set_exception(_EXITING)
        except Exception as error:
            self.set_exception(error.with_traceback(None))
        else:
            self.set_result(outputs)


def _run_callback(callback: Callable[[Future], object], future: Future) -> None:
    try:
        callback(future)
    except Exception:
        logging.getLogger("treadle").exception("a future's callback raised")


class _Threads:
    """Starts at the first future. Safe from any thread."""

    def __init__(self) -> None:
        self.callbacks: queue.SimpleQueue[tuple[Callable[[Future], object], Future]] = queue.SimpleQueue()
        self._unsettled: dict[int, Future] = {}
        self._unstarted = [self._settle, self._call_back]
        self._starting = threading.Lock()

    def watch(self, future: Future) -> None:
        if self._unstarted:
            with self._starting:
                while self._unstarted:
                    threading.Thread(target=self._unstarted[-1], name="treadle-futures", daemon=True).start()
                    self._unstarted.pop()
        self._unsettled[id(future)] = future
        future._pending.report_end_as(id(future))

    def _settle(self) -> None:
        while True:
            for token in _native.wait_for_ended():
                self._unsettled.pop(token)._settle()

    def _call_back(self) -> None:
        while True:
            # Exiting, or being cancelled, ends only the callback; the others must still be called.
            with contextlib.suppress(BaseException):
                _run_callback(*self.callbacks.get())


def _forget_threads() -> None:
    global _threads
    _threads = _Threads()


_threads = _Threads()
os.register_at_fork(after_in_child=_forget_threads)
