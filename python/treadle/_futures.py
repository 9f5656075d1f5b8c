"""Futures, and what wakes those who wait for them.

`result` and `await` go straight to the request. Only callbacks and the standard library's waits need a future's
standard state, and the two threads behind it: one settles futures, and one runs users' callbacks. They are two so that
a callback may wait for another future.
"""

import concurrent.futures
import contextlib
import logging
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

from treadle import _native
from treadle._errors import Cancelled, Closed, OutOfMemory
from treadle._outputs import Outputs

if TYPE_CHECKING:
    import asyncio

MOST_WAITING = 4096
MOST_WAITING_BYTES = 1 << 30
EXIT_PATIENCE = 2.0
_EXITING = Closed("the request was given up, as the process is exiting")
_STANDARD_STATE = frozenset(vars(concurrent.futures.Future()))


class Future(concurrent.futures.Future[Outputs]):
    """A request's result to come: a `concurrent.futures.Future` that can also be awaited. Safe from any thread."""

    _is_standard = False
    _is_settled = False
    _taken: Outputs | None = None

    def __init__(self, pending: _native.Pending, positions: dict[str, int]) -> None:
        self._pending = pending
        self._positions = positions
        if _threads.unstarted:
            with contextlib.suppress(OutOfMemory):  # The request is on its way, and `result` needs no thread.
                _threads.start()

    def __getattr__(self, name: str) -> Any:
        """Makes the base class's state when it is first wanted: that costs more than all the rest of a request."""
        if name not in _STANDARD_STATE:
            raise AttributeError(f"a future has no attribute {name!r}")
        if _threads.unstarted and not self._pending.has_ended():
            _threads.start()
        fresh = vars(concurrent.futures.Future())
        for key, value in fresh.items():
            vars(self).setdefault(key, value)
        if self._condition is fresh["_condition"]:  # One thread's is, if several are here.
            self._settle() if self._pending.has_ended() else _threads.watch(self)
            self._is_standard = True
        return vars(self)[name]

    def done(self) -> bool:
        return super().done() if self._is_standard else self._pending.has_ended()

    def running(self) -> bool:
        """Whether the request can no longer be cancelled, and has not ended."""
        return self._pending.is_running() and not self.done()

    def cancel(self) -> bool:
        """Cancels the request unless it has started, and says whether it is cancelled."""
        with self._condition:  # So that a second canceller never sees the request cancelled and the future not.
            return super().cancel() if self._pending.cancel() else self.cancelled()

    def result(self, timeout: float | None = None) -> Outputs:
        if not self._is_standard and (outputs := self._wait_directly(timeout)) is not None:
            return outputs
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if not self._is_standard and self._wait_directly(timeout) is not None:
            return None
        if self._pending.wait(0):
            self._settle()
        error = super().exception(timeout)
        if error is _EXITING and threading.current_thread() is not threading.main_thread():
            raise SystemExit  # The one way for a thread to end that Python does not report.
        return error

    def add_done_callback(self, fn: Callable[["Future"], object]) -> None:
        """Calls `fn` on Treadle's callback thread, or here if the future is done. It may call or close any model.

        While 4,096 callbacks, or 1 GiB of their results, are waiting their turn, this waits too.
        """
        if self.done():
            _run_callback(fn, self)
        else:
            super().add_done_callback(_threads.promise(fn))

    def __await__(self) -> Generator[Any, None, Outputs]:
        import asyncio

        if not self.done():
            try:
                yield from _Waiters.of(asyncio.get_running_loop()).add(self._pending)
            except asyncio.CancelledError:
                self.cancel()
                raise
        try:
            return self.result()
        except concurrent.futures.CancelledError:
            raise asyncio.CancelledError from None

    def _result_from(self, arrays: list[Any]) -> Outputs:
        return Outputs(self._positions, arrays)

    def _take(self) -> Outputs:
        if self._taken is None:
            vars(self).setdefault("_taken", self._result_from(self._pending.take()))
        return self._taken  # type: ignore[return-value]

    def _wait_directly(self, timeout: float | None) -> Outputs | None:
        """None if the request failed."""
        if not self._pending.wait(timeout):
            raise concurrent.futures.TimeoutError
        try:
            return self._take()
        except (Exception, SystemExit):
            return None

    def _settle(self) -> None:
        with self._condition, contextlib.suppress(concurrent.futures.InvalidStateError):  # The user has settled it.
            if self._is_settled:
                return
            try:
                self.set_result(self._take())
            except Cancelled:
                if super().cancel():
                    self.set_running_or_notify_cancel()
            except SystemExit:
                self.set_exception(_EXITING)
            except Exception as error:
                self.set_exception(error.with_traceback(None))
            self._is_settled = True


class _Waiters:
    """The tasks of one event loop that await requests. The loop keeps it until it closes. On the loop's thread."""

    @staticmethod
    def of(loop: "asyncio.AbstractEventLoop") -> "_Waiters":
        return _waiters.get(id(loop)) or _waiters.setdefault(id(loop), _Waiters(loop))

    def __init__(self, loop: "asyncio.AbstractEventLoop") -> None:
        self._loop = loop
        self._inbox = _native.Inbox()
        self._waiting: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self._inbox.fileno(), self._wake)

    def add(self, pending: _native.Pending) -> "asyncio.Future[None]":
        waiter = self._loop.create_future()
        pending.report_end(self._inbox, id(waiter))
        self._waiting[id(waiter)] = waiter
        return waiter

    def _wake(self) -> None:
        # A loop that was interrupted, or is nested, calls this twice for one ring.
        for token in self._inbox.take(wait=False):
            if not (waiter := self._waiting.pop(token)).done():
                waiter.set_result(None)


def _run_callback(callback: Callable[[Future], object], future: Future) -> None:
    try:
        callback(future)
    except Exception:
        logging.getLogger("treadle").exception("a future's callback raised")


class _Threads:
    """Starts at the first future, as Python starts no thread once it is exiting. Safe from any thread."""

    _inbox: _native.Inbox

    def __init__(self) -> None:
        self._callbacks: queue.SimpleQueue[tuple[Callable[[Future], object], Future, object]] = queue.SimpleQueue()
        self._promised: set[object] = set()
        #: The bytes of the waiting results that their count alone does not bound.
        self._large: dict[object, int] = {}
        self._callback_thread = 0
        self._unsettled: dict[int, Future] = {}
        self.unstarted = [self._settle, self._call_back]
        self._starting = threading.Lock()

    def start(self) -> None:
        with self._starting:
            if not hasattr(self, "_inbox"):
                self._inbox = _native.Inbox()
            while self.unstarted:
                try:
                    threading.Thread(target=self.unstarted[-1], name="treadle-futures", daemon=True).start()
                except RuntimeError as error:
                    raise OutOfMemory(f"the process may start no more threads: {error}") from None
                self.unstarted.pop()

    def watch(self, future: Future) -> None:
        self._unsettled[id(future)] = future
        future._pending.report_end(self._inbox, id(future))

    def promise(self, callback: Callable[[Future], object]) -> Callable[[Any], None]:
        """What to call with the future, once it is done, to have `callback` run on the callback thread."""
        if self.unstarted:
            self.start()
        while self._is_crowded() and threading.get_ident() != self._callback_thread:
            time.sleep(0.001)
        token = object()
        self._promised.add(token)

        def enqueue(future: Future) -> None:
            if (size := future._pending.result_bytes()) > MOST_WAITING_BYTES // MOST_WAITING:
                self._large[token] = size
            self._callbacks.put((callback, future, token))

        return enqueue

    def _is_crowded(self) -> bool:
        return self._callbacks.qsize() > MOST_WAITING or sum(self._large.copy().values()) > MOST_WAITING_BYTES

    def keep_promises(self) -> None:
        promised, until = self._promised.copy(), time.monotonic() + EXIT_PATIENCE
        while promised & self._promised and time.monotonic() < until:
            time.sleep(0.002)

    def _settle(self) -> None:
        while True:
            for token in self._inbox.take(wait=True):
                self._unsettled.pop(token)._settle()

    def _call_back(self) -> None:
        self._callback_thread = threading.get_ident()
        while True:
            callback, future, token = self._callbacks.get()
            self._large.pop(token, None)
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
    _waiters.clear()


_threads = _Threads()
_waiters: weakref.WeakValueDictionary[int, _Waiters] = weakref.WeakValueDictionary()
os.register_at_fork(after_in_child=_forget_threads)
