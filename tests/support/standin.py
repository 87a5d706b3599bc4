"""Builds and drives the stand-in driver library."""

import contextlib
import ctypes
import gc
import json
import subprocess
from pathlib import Path

from cukiln.runtime.arguments.frameworks import current_streams
from cukiln.runtime.native import launcher
from support.toolkits import wheel

GREEN_STREAM = 0xEE  # how the stand-in notes the default stream of a green context


def include_flags():
    return [f"-I{folder}" for folder in wheel(12).include_dirs]


def build_library(folder):
    """Compiles the stand-in, and returns its path.

    It is named libcuda.so.1 for child processes, and has no soname, so that this one never finds it.
    """
    library = folder / "libcuda.so.1"
    source = Path(__file__).with_suffix(".c")
    flags = ["-shared", "-fPIC", "-O1", "-pthread", "-Wl,-Bsymbolic", *include_flags()]
    subprocess.run(["cc", *flags, source, "-o", library], check=True)
    return library


def build_host_kernels(folder):
    library, source = folder / "kernels.so", Path(__file__).with_name("host_kernels.cpp")
    subprocess.run(
        ["c++", "-shared", "-fPIC", "-O1", *include_flags(), source, "-o", library], check=True
    )
    return library


class StandIn:
    """Drives the library. Its `standin_*` integers are attributes of this object."""

    def __init__(self, path):
        self.__dict__.update(path=path, library=ctypes.CDLL(str(path)))
        self.library.standin_trace.restype = ctypes.c_char_p
        self.library.standin_reset()
        launcher.stream_sources.clear()  # which may name an earlier test's fake framework
        current_streams(0)  # or the first launch after PyTorch's import would go through Python
        self.init_status = self.load_status = self.busy = self.fault = self.quiet = 0
        self.busy_thread = self.busy_stream = 0
        self.pretend(gpus=[90, 90], cuda=13000)
        self.calls()

    def __getattr__(self, name):
        return ctypes.c_int.in_dll(self.library, f"standin_{name}").value

    def __setattr__(self, name, value):
        ctypes.c_int.in_dll(self.library, f"standin_{name}").value = value

    def pretend(self, *, gpus, cuda):
        (ctypes.c_int * 4).in_dll(self.library, "standin_gpus")[: len(gpus)] = gpus
        self.gpu_count, self.version = len(gpus), cuda

    @contextlib.contextmanager
    def capture(self, stream):
        """Captures as another library would. Yields a function that destroys the graph."""
        graph, handle = ctypes.c_void_p(), ctypes.c_void_p(stream)
        assert self.library.cuStreamBeginCapture_v2(handle, 0) == 0
        try:
            yield lambda: self.library.cuGraphDestroy(graph)
        finally:
            self.library.cuStreamEndCapture(handle, ctypes.byref(graph))

    @contextlib.contextmanager
    def green_context(self, device=0):
        """Makes a green context of 16 multiprocessors current."""
        self.library.standin_push_green(device)
        try:
            yield
        finally:
            self.library.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))

    def jit_gives(self, cubin):
        self.__dict__["cubin"], self.linked_size = cubin, len(cubin)
        ctypes.c_char_p.in_dll(self.library, "standin_linked").value = cubin

    def settled_modules(self):
        """Counts the loaded modules, once all that earlier tests left behind has been freed.

        Freeing one object can make garbage of others, so one collection is not always enough.
        """
        before = None
        while gc.collect() or before != self.modules:
            before = self.modules
        return before

    def calls(self):
        """Returns the driver calls that were made since this was last called."""
        return [json.loads(line) for line in self.library.standin_trace().splitlines()]

    def launches(self):
        launches = [call for call in self.calls() if call["call"] == "launch"]
        for launch in launches:
            launch["arguments"] = [bytes.fromhex(word) for word in launch["arguments"].split()]
        return launches

    def launch(self):
        (only,) = self.launches()
        return only

    def order(self):
        """Returns the launches, replays and waits, as ("launch", stream) and ("wait", stream, on)."""
        calls = [call for call in self.calls() if call["call"] in ("launch", "replay", "wait")]
        return [
            tuple(call[key] for key in ("call", "stream", "on") if key in call) for call in calls
        ]
