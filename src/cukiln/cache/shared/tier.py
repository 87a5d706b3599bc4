"""One shared tier, made harmless: a call ends in time, and a failure is a warning, given once.

An address may hold credentials, and libraries quote addresses and headers in their exceptions.
So an address is only ever shown through `without_credentials`, and a library's text never is.
"""

import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from cukiln.cache.shared.addresses import scheme_of, without_credentials
from cukiln.cache.shared.backends import BACKENDS, Backend, Http
from cukiln.cache.store import warn_once
from cukiln.log import log

_Result = TypeVar("_Result")


class _NoAnswerError(Exception):
    pass


class Tier:
    def __init__(self, address: str, timeout: float) -> None:
        self.address, self.timeout = address, timeout
        self.name = without_credentials(address)
        self.readable = self.writable = True
        # By process, since connections and fsspec's thread are no use after a fork. The parent's
        # stay referred to: collecting them in the child would close the parent's connections.
        self._backends: dict[int, Backend] = {}

    def backend(self) -> Backend | None:
        """None once the tier has failed. The first call imports its library."""
        if self.readable and os.getpid() not in self._backends:
            self._open()
        return self._backends[os.getpid()] if self.readable else None

    def get(self, name: str, pause: Callable[[], object]) -> bytes | None:
        backend = self.backend()
        return self.call(partial(backend.get, name), pause) if backend else None

    def put(self, name: str, data: bytes) -> None:
        if self.writable and (backend := self.backend()) and not isinstance(backend, Http):
            log(f"sending {name} to {self.name}")
            self.call(partial(backend.put, name, data), writes=True)

    def call(
        self,
        work: Callable[[], _Result],
        pause: Callable[[], object] = lambda: None,
        *,
        writes: bool = False,
    ) -> _Result | None:
        """None if it fails. The process then stops using the tier, or only writing to it."""
        if not (self.writable if writes else self.readable):
            return None
        outcome = _within(self.timeout, work, pause)
        if isinstance(outcome, _NoAnswerError):
            self._give_up(f"it took more than {self.timeout:g} s, which is CUKILN_REMOTE_TIMEOUT")
        elif not isinstance(outcome, Exception):
            return outcome
        elif writes:
            self.writable = False
            self.warn(
                "failed",
                f"cannot be written ({_describe(outcome)}), so this process shares nothing there. "
                "If that is meant, set CUKILN_REMOTE_READONLY=1.",
            )
        else:
            self._give_up(_describe(outcome))
        return None

    def warn(self, cause: str, message: str) -> None:
        warn_once((self.address, cause), f"The shared cache {self.name} {message}")

    def _open(self) -> None:
        if (scheme := scheme_of(self.address)) not in BACKENDS:
            self._give_up(
                "its address is not valid; write a folder, or a file, s3, http(s) or redis(s) URL"
            )
            return
        backend, extra = BACKENDS[scheme]
        try:
            self._backends.setdefault(os.getpid(), backend(self.address, self.timeout))
        except ImportError:
            self._give_up(f'it needs pip install ".[{extra}]" in your clone of cukiln')
        except Exception:
            self._give_up(
                "its address is not valid; check its options, and percent-encode a password"
            )

    def _give_up(self, problem: str) -> None:
        self.readable = self.writable = False
        self.warn("failed", f"cannot be used ({problem}), so this process goes on without it.")


def _within(
    seconds: float, work: Callable[[], _Result], pause: Callable[[], object]
) -> _Result | Exception:
    """A socket's timeout misses a server that trickles, and a hung mount has none at all.

    So the work is left to a thread that can be abandoned. An executor's would be joined at exit.
    """
    outcomes: list[_Result | Exception] = []

    def run() -> None:
        try:
            outcomes.append(work())
        except Exception as error:
            outcomes.append(error)

    thread = threading.Thread(target=run, name="cukiln-remote", daemon=True)
    thread.start()
    end = time.monotonic() + seconds
    while not outcomes and time.monotonic() < end:
        pause()
        thread.join(0.02)
    return outcomes[0] if outcomes else _NoAnswerError()


def _describe(error: Exception) -> str:
    """The failure by its type and number alone."""
    cause: BaseException | None = error
    while cause:
        if isinstance(status := getattr(cause, "status", None), int):
            return f"HTTP status {status}"
        # TLS failures all say 1, which is not the system's error of that number.
        if isinstance(cause, OSError) and isinstance(cause.errno, int) and cause.errno > 1:
            return f"{type(error).__name__}: {os.strerror(cause.errno)}"
        cause = cause.__cause__ or cause.__context__
    return type(error).__name__
