"""Keeps a worker running for one search, and starts another when a candidate has ended it."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from typing import Any

from cukiln.compiler.processes.children import start_group
from cukiln.errors import Error, LaunchError, LoadError, TuningError
from cukiln.log import log
from cukiln.runtime.driver.devices import Device, context_of
from cukiln.tuning.sandbox.messages import CandidateError
from cukiln.tuning.trials import CANNOT_LAUNCH, FAULT, TIMEOUT

_WORKER = "cukiln.tuning.sandbox.worker"
_KEPT_STDERR_BYTES = 4000


class Sandbox:
    """The worker of one search. It starts at once, so that it is ready when the first build is."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._setup: list[tuple[str, tuple[object, ...]]] = []  # for every worker
        self._start()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._resources.close()

    def set_up(self, method: str, *arguments: object) -> None:
        """Has this worker, and each later one, call a method of `Runner` before any candidate."""
        self._setup.append((method, arguments))

    def run(self, method: str, *arguments: object) -> Any:
        """Calls a method that runs candidates. Raises a `CandidateError` if one is at fault."""
        while self._steps_done < len(self._setup):
            self._send_setup(*self._setup[self._steps_done])
            self._steps_done += 1
        try:
            return self._ask(method, arguments)
        except (LaunchError, LoadError) as error:
            raise CandidateError(CANNOT_LAUNCH, error.evidence) from None
        except Error as error:
            status = self._process.poll()
            if status == -signal.SIGALRM:
                loss = CandidateError(TIMEOUT, "it ran past the time limit")
            elif error.cause == "kernel-fault":
                loss = CandidateError(
                    FAULT, error.evidence.partition(" returned ")[2].partition("\n")[0]
                )
            elif error.cause == "out-of-memory":  # for its local memory
                loss = CandidateError(CANNOT_LAUNCH, error.summary)
            elif status in (-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGBUS):
                loss = CandidateError(FAULT, error.evidence)
            else:
                raise
        self.close()
        self._start()
        raise loss

    def _send_setup(self, method: str, arguments: tuple[object, ...]) -> None:
        try:
            self._ask(method, arguments)
        except Error as error:
            error.summary += ", in the process that runs a search's candidates"
            error.evidence += "\nIt needs a context of its own, and room for copies of the arrays."
            raise

    def _start(self) -> None:
        self._resources, self._steps_done = contextlib.ExitStack(), 0
        enter = self._resources.enter_context
        self._stderr = enter(tempfile.TemporaryFile())  # noqa: SIM115
        self._connection, far_end = map(enter, multiprocessing.Pipe())
        driver = context_of(self._device).driver.path
        # The debug modes would wait after each launch, and so spoil the times.
        settings = {
            "PYTHONPATH": os.pathsep.join(path for path in sys.path if isinstance(path, str)),
            "CUKILN_DEBUG": "0",
            "CUKILN_SANITIZE": "0",
            "CUDA_LAUNCH_BLOCKING": "0",
        }
        self._process = enter(
            start_group(
                [sys.executable, "-P", "-m", _WORKER, driver, str(self._device.index)],
                stdin=far_end.fileno(),
                stdout=subprocess.DEVNULL,  # where a kernel's printf goes
                stderr=self._stderr,
                env=os.environ | settings,
                process_group=0,
            )
        )
        far_end.close()
        log(f"started worker {self._process.pid} to run candidates")

    def _ask(self, method: str, arguments: tuple[object, ...]) -> Any:
        try:
            self._connection.send((method, arguments))
            reply = self._connection.recv()
        except (EOFError, ConnectionError):
            reply = self._why_it_died()
        if isinstance(reply, Error):
            raise reply
        return reply

    def _why_it_died(self) -> TuningError:
        status = self._process.wait()
        self._stderr.seek(max(self._stderr.seek(0, os.SEEK_END) - _KEPT_STDERR_BYTES, 0))
        ending = (
            f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"status {status}"
        )
        return TuningError(
            "The search's worker has died",
            cause="worker-lost",
            evidence=f"Its process ended with {ending}.",
            fix="free some memory if it ran out, and call again to resume the search",
            log=self._stderr.read().decode(errors="replace"),
        )
