"""Takes a launch from the runtime, and runs it through the kernel's twin if there can be one."""

import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from numbers import Integral
from weakref import WeakKeyDictionary

from cukiln.binary.cxx import demangle
from cukiln.binary.signature import KernelInfo
from cukiln.compiler.sanitizer import tables
from cukiln.compiler.sanitizer.slots import LaunchFacts, Slot, declared_facts
from cukiln.compiler.sanitizer.syntax import UncheckableError
from cukiln.compiler.sanitizer.tables import NULL, UNBOUNDED, Bounds
from cukiln.compiler.sanitizer.twin import Twin
from cukiln.loader.sanitizer.faults import FaultReport
from cukiln.loader.sanitizer.notices import Notices
from cukiln.loader.sanitizer.replay import replay, save_outputs
from cukiln.loader.sanitizer.source import TwinSource
from cukiln.loader.sanitizer.twins import LoadedTwin
from cukiln.loader.state import may_hold_state
from cukiln.runtime.driver.devices import context_of
from cukiln.runtime.driver.images import LoadedImage
from cukiln.runtime.driver.streams import is_capturing
from cukiln.runtime.launch.pending import PendingLaunch


class SanitizedKernel:
    """The launches of one kernel. Its twin is made at the first."""

    def __init__(self, info: KernelInfo, source: TwinSource) -> None:
        self._source, self._declared = source, declared_facts(info)
        self._notices = Notices(info, source)
        # A str says why there is none.
        self._twins: dict[LaunchFacts, LoadedTwin | str] = {}
        self._lock = threading.Lock()

    def run(self, launch: PendingLaunch) -> bool:
        """Runs the launch and waits for it. Returns False, after a warning, if it cannot."""
        driver, stream = context_of(launch.image.device).driver, launch.stream
        if is_capturing(driver, stream):
            self._notices.kernel_is_unchecked("its launch is being recorded in a graph")
            return False
        pointers = {slot: Bounds(*span) for slot, span in launch.spans.items()}
        for slot in self._declared.pointers - pointers.keys():
            pointers[slot] = UNBOUNDED if launch.address_at(*slot) else NULL
        if isinstance(loaded := self._twin_for(launch, self._facts_of(launch, pointers)), str):
            self._notices.kernel_is_unchecked(loaded)
            return False
        self._notices.before_launch(loaded.twin, pointers)
        # Its own stream too, so that an earlier fault is not blamed on this kernel.
        for earlier in (*launch.other_streams, stream):
            driver.call("cuStreamSynchronize", earlier)
        try:
            self._run_twin(launch, loaded, pointers)
        except UncheckableError as reason:  # it may take other machine code to fit this launch
            self._notices.kernel_is_unchecked(str(reason))
            return False
        return True

    def _facts_of(self, launch: PendingLaunch, pointers: Iterable[Slot]) -> LaunchFacts:
        """Shared memory is rounded down to a power of two, so that few twins serve all launches."""
        numbers = [slot for slot in self._declared.numbers if _is_small(launch.arguments[slot[0]])]
        least_shared = (1 << launch.settings.shared_bytes.bit_length()) // 2
        return LaunchFacts(frozenset(pointers), frozenset(numbers), least_shared)

    def _run_twin(
        self, launch: PendingLaunch, loaded: LoadedTwin, pointers: Mapping[Slot, Bounds]
    ) -> None:
        twin, bounds = loaded.twin, loaded.bounds_of(pointers, launch.settings.shared_bytes)
        saved = save_outputs(launch, twin, bounds) if twin.may_round_otherwise else None
        report = loaded.run(launch, bounds)
        if fault := tables.fault_in(report):
            details = twin.sites[fault.site], twin.origins[fault.origin], bounds[fault.origin]
            raise FaultReport(launch, self._source, fault, *details).error()
        unknown = [twin.sites[number] for number in tables.unknown_sites_in(report)]
        if saved is not None and not any(site.may_write for site in unknown):
            replay(launch, saved)
        elif twin.may_round_otherwise:
            self._notices.may_round_otherwise()
        self._notices.sites_are_unchecked(unknown)

    def _twin_for(self, launch: PendingLaunch, facts: LaunchFacts) -> LoadedTwin | str:
        source, image = self._source, launch.image
        with self._lock:
            if facts not in self._twins:
                try:
                    is_loaded = partial(_has_variable, image)
                    twin = Twin(source.program, launch.info.symbol, facts, is_loaded)
                    assemble = partial(source.assemble, image.device)
                    self._twins[facts] = LoadedTwin(twin, image, assemble)
                except UncheckableError as error:
                    self._twins[facts] = str(error)
            return self._twins[facts]


# Each module's kernels by their symbols. They last for as long as the module is loaded.
_modules = WeakKeyDictionary[LoadedImage, tuple[TwinSource, dict[str, SanitizedKernel]]]()


def sanitized_kernel(
    launch: PendingLaunch, read_source: Callable[[], TwinSource]
) -> SanitizedKernel:
    image, symbol = launch.image, launch.info.symbol
    source, kernels = _modules.get(image) or _modules.setdefault(image, (read_source(), {}))
    return kernels.get(symbol) or kernels.setdefault(symbol, SanitizedKernel(launch.info, source))


def _is_small(argument: object) -> bool:
    """Tells whether it is an integer that cannot be a GPU's address."""
    return isinstance(argument, (int, Integral)) and abs(int(argument)) < 1 << 32


def _has_variable(image: LoadedImage, symbol: str) -> bool:
    """Raises for a variable that is not found, unless a copy of it would do as well."""
    is_found = bool(image.find_variable(symbol, missing_ok=True)[0])
    if not is_found and may_hold_state(name := demangle(symbol)):
        raise UncheckableError(f"its twin cannot share the variable {name}")
    return is_found
