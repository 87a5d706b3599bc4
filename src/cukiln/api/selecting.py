"""Picks the module to load out of a file."""

from cukiln.binary.image import DEVICE_FORMATS, Image, Unit
from cukiln.compat.report import no_gpu_code
from cukiln.compiler.request import Defines, macros_of
from cukiln.errors import InputError, NotFoundError

_MOST_LISTED = 50


def select(image: Image, module: str | None, defines: Defines | None) -> Unit:
    if not image.units:
        raise no_gpu_code(image)
    if image.format == "bundle":
        return _from_bundle(image, module, macros_of({} if defines is None else defines))
    if len(image.units) > 1 or image.format not in DEVICE_FORMATS:
        raise InputError(
            f"{image.name} is a {image.format} of {len(image.units)} modules, not one image",
            cause="not-an-image",
            evidence="load takes one PTX, cubin, fatbin or bundle. Host code loads its own.",
            fix="take an entry's bytes with cukiln.inspect(path).entries[i].read()",
        )
    if module is not None or defines:
        raise InputError(
            f"{image.name} is a {image.format}, and only a bundle has modules and defines",
            cause="invalid-option",
            fix="leave them out",
        )
    return image.units[0]


def _from_bundle(image: Image, module: str | None, defines: dict[str, str]) -> Unit:
    """Whatever only one module has need not be named."""
    named = [it for it in image.units if it.label and module in (None, it.label.name)]
    found = [it for it in named if it.label and defines.items() <= it.label.defines.items()]
    if len(found) == 1:
        return found[0]
    asked = " ".join([module or "module", *(f"{name}={it}" for name, it in defines.items())])
    listed = [f"  {it.label}" for it in found or named or image.units]
    if (more := len(listed) - _MOST_LISTED) > 0:
        listed[_MOST_LISTED:] = [f"  and {more:,} more, which cukiln inspect lists"]
    raise NotFoundError(
        f"{image.name} has {'more than one' if found else 'no'} {asked}",
        cause="module-not-found",
        evidence="\n".join(["It has:", *listed]),
        fix=[
            "choose one of those with module= and defines=",
            *([] if found else ["add it to cukiln.toml, and build again"]),
        ],
    )
