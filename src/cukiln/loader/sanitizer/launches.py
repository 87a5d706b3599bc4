"""Takes a launch from the runtime, and runs it through the kernel's twin if there can be one."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from weakref import WeakKeyDictionary

from cukiln.binary.cxx import demangle
from cukiln.compiler.sanitizer import tables
from cukiln.compiler.sanitizer.slots import Slot, pointer_slots
from cukiln.compiler.sanitizer.syntax import UncheckableError
from cukiln.compiler.sanitizer.tables import Bounds
from cukiln.compiler.sanitizer.twin import Twin
from cukiln.errors import DriverError
from cukiln.loader.sanitizer.arguments import pointer_arguments
from cukiln.loader.sanitizer.messages import Reporter
from cukiln.loader.sanitizer.source import TwinSource
from cukiln.loader.sanitizer.twins import LoadedTwin
from cukiln.loader.state import may_hold_state
from cukiln.runtime.arguments.call import CheckedCall
from cukiln.runtime.driver.devices import Device, DriverResource, allocate, context_of
from cukiln.runtime.driver.images import LoadedImage
from cukiln.runtime.driver.streams import is_capturing
from cukiln.runtime.launch.frozen import packed_arguments
from cukiln.runtime.launch.kernel import Kernel, image_behind, launch_and_wait
from cukiln.runtime.launch.settings import LaunchSettings


class ModuleTwins:
    """The twins of one loaded module, each made when its kernel is first launched."""

    def __init__(self, source: TwinSource, device: Device) -> None:
        self._source, self._device = source, device
        self._reporters: dict[str, Reporter] = {}
        # A str says why there is none. An untyped parameter may hold a pointer in only some calls.
        self._twins: dict[tuple[str, frozenset[Slot]], LoadedTwin | str] = {}
        self._lock = threading.Lock()

    def launch(
        self, kernel: Kernel, call: CheckedCall, settings: LaunchSettings, stream: int
    ) -> bool:
        """Runs the launch and waits for it. Returns False, after a warning, if it cannot."""
        symbol, driver = kernel.info.symbol, context_of(self._device).driver
        reporter = self._reporters.get(symbol) or self._reporters.setdefault(
            symbol, Reporter(kernel.info, pointer_slots(kernel.info), self._source)
        )
        if is_capturing(driver, stream):
            reporter.kernel_is_unchecked("its launch is being recorded in a graph")
            return False
        arguments = packed_arguments(kernel, call)
        pointers = pointer_arguments(call, arguments, reporter.names)
        if isinstance(loaded := self._twin_of(kernel, frozenset(pointers)), str):
            reporter.kernel_is_unchecked(loaded)
            return False
        twin = loaded.twin
        reporter.before_launch(twin, pointers)
        for other in {stream, *call.streams_to_wait_for(stream, ordered=settings.ordered)}:
            driver.call("cuStreamSynchronize", other)
        bounds = loaded.bounds_of(pointers, settings.shared_bytes)
        saved = (
            _saved_outputs(twin, bounds, self._device, stream) if twin.may_round_otherwise else []
        )
        report = loaded.run(kernel, settings, stream, arguments, bounds)
        if fault := tables.fault_in(report):
            raise reporter.bounds_error(fault, twin, pointers, bounds, settings)
        unknown = [twin.sites[number] for number in tables.unknown_sites_in(report)]
        reporter.sites_are_unchecked(unknown)
        if saved is None or (saved and any(site.may_write for site in unknown)):
            reporter.may_round_otherwise()
        elif saved:
            for output, copy in saved:
                driver.call("cuMemcpyDtoDAsync_v2", output.start, copy.handle, output.size, stream)
            launch_and_wait(kernel, settings, stream, call.arguments)
        return True

    def _twin_of(self, kernel: Kernel, slots: frozenset[Slot]) -> LoadedTwin | str:
        key = kernel.info.symbol, slots
        with self._lock:
            if key not in self._twins:
                try:
                    is_loaded = partial(_has_variable, image_behind(kernel))
                    twin = Twin(self._source.program, kernel.info.symbol, slots, is_loaded)
                    self._twins[key] = LoadedTwin(
                        twin, kernel, partial(self._source.assemble, self._device)
                    )
                except UncheckableError as error:
                    self._twins[key] = str(error)
            return self._twins[key]


_modules: WeakKeyDictionary[LoadedImage, ModuleTwins] = WeakKeyDictionary()


def twins_of(kernel: Kernel, read_source: Callable[[], TwinSource]) -> ModuleTwins:
    """Returns the twins of the kernel's module, which last as long as that is loaded."""
    image = image_behind(kernel)
    return _modules.get(image) or _modules.setdefault(
        image, ModuleTwins(read_source(), image.device)
    )


def _has_variable(image: LoadedImage, symbol: str) -> bool:
    """Raises for a variable that is not found, unless a copy of it would do as well."""
    is_found = bool(image.find_variable(symbol, missing_ok=True)[0])
    if not is_found and may_hold_state(name := demangle(symbol)):
        raise UncheckableError(f"its twin cannot share the variable {name}")
    return is_found


def _saved_outputs(
    twin: Twin, bounds: Sequence[Bounds], device: Device, stream: int
) -> list[tuple[Bounds, DriverResource]] | None:
    """Copies all that the kernel may write, so that it can run again. Gives None if it cannot."""
    if (origins := twin.written_origins) is None or any(
        bounds[each] == Bounds() for each in origins
    ):
        return None
    context = context_of(device)
    try:
        saved = [
            (each, allocate(context, each.size))
            for each in {bounds[at] for at in origins}
            if each.size
        ]
    except DriverError:
        return None
    for output, copy in saved:
        context.driver.call("cuMemcpyDtoDAsync_v2", copy.handle, output.start, output.size, stream)
    return saved
