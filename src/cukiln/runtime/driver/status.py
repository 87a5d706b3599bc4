"""What the driver's status codes mean for a user."""

import os

from cukiln.errors import DriverError, Error, LoadError

NOT_INITIALIZED = 3
INVALID_HANDLE = 400
COOPERATIVE_TOO_LARGE = 720
# After one of these, the context is lost for the rest of the process.
FAULTS = frozenset({700, 702, 710, 714, 715, 716, 717, 718, 719})
SANITIZE_FIX = "set CUKILN_SANITIZE=1, which names the argument and the line of a bad access"
COMPUTE_SANITIZER_FIX = (
    "build with lineinfo=True and run under compute-sanitizer --padding 64, with the caching "
    "allocator off: PYTORCH_NO_CUDA_MEMORY_CACHING=1, or cupy.cuda.set_allocator(None)"
)
_DEBUG_FIX = "set CUKILN_DEBUG=1, which waits after each launch and names the kernel"

CAPTURE_FAULTS = range(900, 909)

# By status code: the cause, the summary and the fix.
_CAUSES = {
    2: ("out-of-memory", "The GPU is out of memory", "free some, or ask for less"),
    34: (
        "stub-driver",
        "The CUDA library that was loaded is a toolkit's stub, not the driver",
        "take the toolkit's stubs folder out of LD_LIBRARY_PATH",
    ),
    100: ("no-visible-device", "No GPU is visible", "check nvidia-smi and CUDA_VISIBLE_DEVICES"),
    101: ("no-visible-device", "The list of GPUs is invalid", "correct CUDA_VISIBLE_DEVICES"),
    802: (
        "fabric-manager",
        "The system's GPUs are not ready",
        "start nvidia-fabricmanager, at the driver's own version",
    ),
    803: (
        "driver-library-mismatch",
        "The CUDA library does not match the kernel module",
        "take old compat folders out of LD_LIBRARY_PATH, or reboot if the driver was updated",
    ),
    804: (
        "forward-compat-unsupported",
        "This GPU does not support the forward-compatibility library",
        "take the compat folder out of LD_LIBRARY_PATH",
    ),
}
# Loading code can fail in these ways even after the rules in `compat` have passed it.
_LOAD_CAUSES = {
    200: ("damaged-image", "compile it again, with another toolkit if this repeats"),
    209: ("no-code-for-gpu", "compile for this GPU's own target"),
    218: ("invalid-ptx", "correct the first error in the log"),
    221: ("jit-compiler-missing", "install the driver's libnvidia-ptxjitcompiler"),
    222: ("ptx-newer-than-driver", "update the driver, or compile with an older toolkit"),
    223: ("jit-disabled", "unset CUDA_DISABLE_PTX_JIT and CUDA_DISABLE_JIT"),
}


def call_failed(function: str, code: int, description: str) -> DriverError:
    evidence = f"{function} returned {description}."
    if code == NOT_INITIALIZED:
        return after_fork(evidence)
    if code in CAPTURE_FAULTS:
        return capture_broken(evidence)
    if code in FAULTS:
        return DriverError(
            "An earlier kernel faulted on the GPU",
            cause="kernel-fault",
            evidence=f"{evidence}\nThe GPU stays unusable until this process ends.",
            fix=[SANITIZE_FIX, _DEBUG_FIX, COMPUTE_SANITIZER_FIX],
        )
    fallback = (
        "driver-call-failed",
        "The CUDA driver refused a call",
        "set CUDA_LOG_FILE=stderr for the driver's own account",
    )
    cause, summary, fix = _CAUSES.get(code, fallback)
    if cause == "no-visible-device" and "CUDA_VISIBLE_DEVICES" in os.environ:
        evidence += f"\nCUDA_VISIBLE_DEVICES is {os.environ['CUDA_VISIBLE_DEVICES']!r}."
    return DriverError(summary, cause=cause, evidence=evidence, fix=fix)


def load_failed(gpu: str, function: str, code: int, description: str, log: str) -> Error:
    if code not in _LOAD_CAUSES and not log:
        return call_failed(function, code, description)
    cause, fix = _LOAD_CAUSES.get(code, _LOAD_CAUSES[218])
    evidence = f"{function} returned {description}."
    summary = f"The driver cannot load the code on {gpu}"
    return LoadError(summary, cause=cause, evidence=evidence, fix=fix, log=log)


def capture_broken(evidence: str) -> DriverError:
    return DriverError(
        "A graph was being captured, and something was done that a graph cannot hold",
        cause="capture-broken",
        evidence=evidence,
        fix="make, read and write buffers, and wait, outside the capture; and join each stream "
        "that it forks",
    )


def library_missing(reason: str) -> DriverError:
    return DriverError(
        "There is no NVIDIA driver here, and cukiln never runs a kernel on the CPU",
        cause="driver-library-missing",
        evidence=reason,
        fix=[
            "install the NVIDIA driver",
            "start the container with --gpus all",
            "if you need only to compile, name a target for cukiln.compile",
        ],
    )


def after_fork(evidence: str = "The parent had already started CUDA.") -> DriverError:
    return DriverError(
        "CUDA cannot be used in a process that was forked after CUDA started",
        cause="cuda-after-fork",
        evidence=evidence,
        fix=[
            'start workers with multiprocessing.get_context("spawn")',
            "fork before using the GPU",
        ],
    )
