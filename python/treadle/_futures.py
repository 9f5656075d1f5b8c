"""Futures, and the two threads behind them: one settles them, and one runs users' callbacks.

They are two so that a callback may wait for another future.
"""

import concurrent.futures
import contextlib
import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Generator
from typing import Any

from treadle import _native
from treadle._errors import Cancelled, Closed
from treadle._outputs import Outputs

MOST_WAITING = 4096
EXIT_PATIENCE = 2.0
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
        """Calls `fn` on Treadle's callback thread, or here if the future is done. It may call or close any model.

        While 4,096 callbacks are waiting their turn, this waits too.
        """
        if self.done():
            _run_callback(fn, self)
        else:
            super().add_done_callback(_threads.promise(fn))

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
        self._callbacks: queue.SimpleQueue[tuple[Callable[[Future], object], Future, object]] = queue.SimpleQueue()
        self._promised: set[object] = set()
        self._callback_thread = 0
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

    def promise(self, callback: Callable[[Future], object]) -> Callable[[Any], None]:
        """What to call with the future, once it is done, to have `callback` run on the callback thread."""
        while self._callbacks.qsize() > MOST_WAITING and threading.get_ident() != self._callback_thread:
            time.sleep(0.001)
        token = object()
        self._promised.add(token)
        return lambda future: self._callbacks.put((callback, future, token))

    def keep_promises(self) -> None:
        promised, until = self._promised.copy(), time.monotonic() + EXIT_PATIENCE
        while promised & self._promised and time.monotonic() < until:
            time.sleep(0.002)

    def _settle(self) -> None:
        while True:
            for token in _native.wait_for_ended():
                with contextlib.suppress(concurrent.futures.InvalidStateError):  # The user has settled it.
                    self._unsettled.pop(token)._settle()

    def _call_back(self) -> None:
        self._callback_thread = threading.get_ident()
        while True:
            callback, future, token = self._callbacks.get()
            # Exiting, or being cancelled, ends only the callback; the others must still be called.
            with contextlib.suppress(BaseException):
                _run_callback(callback, future)
            self._promised.discard(token)
            del callback, future


def finish_callbacks() -> None:
    """At exit, gives the callbacks added so far a little time to run."""
    _threads.keep_promises()


def _forget_threads() -> None:
    global _threads
    _threads = _Threads()


_threads = _Threads()
os.register_at_fork(after_in_child=_forget_threads)
