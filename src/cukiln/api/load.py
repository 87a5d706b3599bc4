"""`load`: from a file of compiled code to a module on a GPU."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, overload

from cukiln import errors
from cukiln.binary.image import Image, tuned_in
from cukiln.binary.reader import ImageSource, read_image
from cukiln.builder.request import toolkit_pin
from cukiln.compiler.assembly.options import parse_ptx_options
from cukiln.compiler.build import Build
from cukiln.compiler.sources.spec import Defines
from cukiln.errors import InputError, NotFoundError
from cukiln.loader.images import LoadSettings, load_unit
from cukiln.loader.module import Module
from cukiln.loader.selection import select_unit
from cukiln.runtime.driver import devices
from cukiln.runtime.driver.devices import Device
from cukiln.validation import StrPath, strings_of, timeout_seconds

if TYPE_CHECKING:
    from cukiln.tuning.kernel import TunedKernel


@overload
def load(
    source: ImageSource | Build,
    module: str | None = None,
    *,
    defines: Defines | None = None,
    options: Iterable[str] = (),
    signatures: Mapping[str, str] | None = None,
    device: int | Device | None = None,
    toolkit: StrPath | None = None,
    timeout: float | None = None,
) -> Module: ...
@overload
def load(
    source: ImageSource,
    *,
    tuned: str,
    nearest: bool = False,
    device: int | Device | None = None,
    toolkit: StrPath | None = None,
    timeout: float | None = None,
) -> "TunedKernel": ...
def load(
    source: ImageSource | Build,
    module: str | None = None,
    *,
    tuned: str | None = None,
    nearest: bool = False,
    defines: Defines | None = None,
    options: Iterable[str] = (),
    signatures: Mapping[str, str] | None = None,
    device: int | Device | None = None,
    toolkit: StrPath | None = None,
    timeout: float | None = None,
) -> "Module | TunedKernel":
    """Loads PTX, a cubin, a fatbin, a bundle or a build on a GPU.

    Args:
        source: A path, bytes, a package resource, or the result of `compile`.
        module: The name of one of a bundle's modules. Only that module's code is read.
        tuned: In place of `module`, the name of one that was built from winners. The result is
            then a `TunedKernel`, which runs those.
        nearest: With `tuned`, lets a GPU or a key that has no winner use the nearest one's.
        defines: Chooses among a bundle's builds of that module.
        options: Options for the stage from PTX to machine code. Each is applied or refused.
        signatures: The C++ parameter list of each kernel, so that its arguments are fully checked.
        device: The GPU, or its index. The default is the current one.
        toolkit: Pins the assembler's CUDA version or folder, as `CUKILN_TOOLKIT` does.
        timeout: Stops a local assembler after that many seconds.
    """
    options = tuple(strings_of("options", options))
    ptx_options = parse_ptx_options(options)
    settings = LoadSettings(
        options,
        ptx_options,
        _checked_signatures(signatures or {}),
        toolkit_pin(toolkit),
        timeout_seconds(timeout),
    )
    if isinstance(source, Build):
        build, image = source, _image_of(source)
    else:
        build, image = None, read_image(source)
    if tuned is not None or nearest:
        if tuned is None or module is not None or defines or options:
            raise InputError(
                "nearest needs tuned"
                if tuned is None
                else "tuned cannot be combined with a module, defines or options",
                cause="invalid-option",
                fix='write load(path, tuned="name"), and add only nearest= or device=',
            )
        return _load_tuned(image, tuned, bool(nearest), devices.device(device), settings)
    unit = select_unit(image, module, defines)
    if ptx_options.affect_code and not any(entry.kind == "ptx" for entry in unit.entries):
        raise InputError(
            f"The options {' '.join(options)} cannot act on {image.name}",
            cause="invalid-option",
            evidence="They belong to the stage from PTX to machine code, and it holds no PTX.",
            fix=[
                "pass them when you build it",
                "ship PTX in it, with -gencode ...,code=compute_XY",
            ],
        )
    return load_unit(image, unit, devices.device(device), settings, build)


def _load_tuned(
    image: Image, name: str, nearest: bool, gpu: Device, settings: LoadSettings
) -> "TunedKernel":
    from cukiln.tuning.kernel import TunedKernel
    from cukiln.tuning.shipped import ShippedWinners
    from cukiln.winners.file import winners_from_json

    if not isinstance(name, str) or name not in (files := tuned_in(image)):
        raise NotFoundError(
            f"{image.name} has no winners for a module {name!r:.100}",
            cause="module-not-found",
            fix=errors.nearest(
                name,
                tuned_in(image),
                if_none="give the module winners = ... in cukiln.toml, and build again",
            ),
        )

    def load_module(defines: Defines) -> Module:
        return load_unit(image, select_unit(image, name, defines), gpu, settings)

    winners = winners_from_json(files[name], image.name)
    return TunedKernel(ShippedWinners(winners, load_module, gpu, nearest))


def _image_of(build: Build) -> Image:
    """Makes a bundle of the build, so that it is loaded, or refused, by the rules for a file."""
    from cukiln.bundle.entries import bundle_of

    return replace(read_image(bundle_of(build)), name=f"The build for {build.target}")


def _checked_signatures(signatures: Mapping[str, str]) -> Mapping[str, str]:
    if isinstance(signatures, Mapping) and all(
        isinstance(text, str) for text in signatures.values()
    ):
        return signatures
    raise InputError(
        "signatures must map names to text",
        cause="invalid-option",
        fix='write {"saxpy": "float a, const float* x, float* y, int n"}',
    )
