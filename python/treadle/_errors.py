"""The errors that Treadle raises."""

import traceback


class Error(Exception):
    """The base of every error that Treadle raises."""


class InvalidInput(Error, ValueError):
    """A request or an option is not one that the model accepts. Nothing was run."""


class ModelError(Error):
    """The model could not be loaded, or failed on this request."""


class Overloaded(Error):
    """The queue is full, and the caller asked not to wait."""


class DeadlineExceeded(Error, TimeoutError):
    """The request's timeout passed, or would have passed before its answer."""


class OutOfMemory(Error):
    """An allocation failed or would pass the model's limit. `bytes` is its size, or 0 if that is not known."""

    def __init__(self, message: str, size: int = 0) -> None:
        super().__init__(message)
        self.bytes = size


class DeviceLost(Error):
    """The card faulted, and this process cannot use it again."""


class Cancelled(Error):
    """The request was cancelled before it ran."""


class Closed(Error):
    """The model is closed, or belongs to the process that this one was forked from."""


for _error in (Error, *Error.__subclasses__()):
    _error.__module__ = "treadle"


def classify(error: BaseException) -> tuple[str, str, int]:
    """What a back end's Python code raised, as the kind, message and byte count of a C++ error."""
    if isinstance(error, Error):
        kind, message = type(error).__name__, str(error)
    else:
        kind = "OutOfMemory" if isinstance(error, MemoryError) else "ModelError"
        frames = "".join(traceback.format_tb(error.__traceback__, limit=-4))
        message = f"{''.join(traceback.format_exception_only(error))}{frames}".rstrip()
    return kind, message.encode(errors="replace").decode(), error.bytes if isinstance(error, OutOfMemory) else 0
