"""Runs a kernel after its twin, for the few whose twin may round a result otherwise.

All that the kernel may write is saved first. If the twin finds no fault, that is put back, and the
kernel itself makes the result.
"""

from collections.abc import Sequence

from cukiln.compiler.sanitizer.tables import UNBOUNDED, Bounds
from cukiln.compiler.sanitizer.twin import Twin
from cukiln.errors import DriverError
from cukiln.runtime.driver.devices import DriverResource, allocate, context_of
from cukiln.runtime.launch.pending import PendingLaunch

SavedOutputs = dict[Bounds, DriverResource]


def save_outputs(
    launch: PendingLaunch, twin: Twin, bounds: Sequence[Bounds]
) -> SavedOutputs | None:
    """Returns None if the kernel's effects cannot be undone, or if there is no room for copies."""
    outputs = {bounds[origin] for origin in twin.written_origins or ()}
    if twin.written_origins is None or UNBOUNDED in outputs:
        return None
    context = context_of(launch.image.device)
    try:
        saved = {output: allocate(context, output.size) for output in outputs if output.size}
    except DriverError:
        return None
    launch.image.device.synchronize()  # another stream may be writing other parts of those arrays
    for (start, size, _), copy in saved.items():
        context.driver.call("cuMemcpyDtoDAsync_v2", copy.handle, start, size, launch.stream)
    return saved


def replay(launch: PendingLaunch, saved: SavedOutputs) -> None:
    driver = context_of(launch.image.device).driver
    for (start, size, _), copy in saved.items():
        driver.call("cuMemcpyDtoDAsync_v2", start, copy.handle, size, launch.stream)
    launch.submit()
    launch.wait()
