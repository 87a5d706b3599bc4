"""Options for the stage that turns PTX into machine code."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cukiln.compiler.options import refusal_of

RELOCATABLE = "--compile-only"

_MAX_REGISTERS = 255
# The options that every assembler has, by their spellings. ptxas is given the last.
_SPELLINGS = {
    "max_registers": ("maxrregcount",),
    "level": ("O", "opt-level"),
    "lineinfo": ("lineinfo", "generate-line-info"),
    "debug": ("G", "g", "device-debug"),
    "warn_spills": ("warn-spills", "warn-on-spills"),
    "verbose": ("v", "verbose"),
}
_SETTING_OF = {spelling: setting for setting, each in _SPELLINGS.items() for spelling in each}
_RANGES = {"max_registers": (1, _MAX_REGISTERS), "level": (0, 4)}
_FRONT_END = re.compile(
    r"(use[_-]fast[_-]math|std|ftz|prec-div|prec-sqrt|include|pre-include|include-path|minimal"
    r"|(un)?define-macro|restrict|default-device|device-as-default-execution-space|dopt|pch"
    r"|extra-device-vectorization|expt-[\w-]+|diag-[\w-]+|[DUI].*)"
)
_OURS = re.compile(
    r"arch|gpu-name|gpu-architecture|gencode|o|output-file|c|compile-only|m|machine|e|entry|h|help"
    r"|V|version|optf|options-file|apply-controls|ias|input-as-string|rdc|ewp|astoolspatch|list-\w+"
)


@dataclass(frozen=True)
class PtxOptions:
    """`others` are options that only NVIDIA's separate assemblers can be given."""

    max_registers: int | None = None
    level: int | None = None
    lineinfo: bool = False
    debug: bool = False
    warn_spills: bool = False
    verbose: bool = False  # as the log always is
    others: tuple[str, ...] = ()

    @property
    def affect_code(self) -> bool:
        return self not in (PtxOptions(), PtxOptions(verbose=True))

    def over(self, base: "PtxOptions") -> "PtxOptions":
        """These options, with the other's wherever these say nothing."""
        names = {it.partition("=")[0] for it in self.others}
        others = *(it for it in base.others if it.partition("=")[0] not in names), *self.others
        given = {key: it for key, it in vars(self).items() if it is not None and it is not False}
        return replace(replace(base, **given), others=others)

    def for_ptxas(self) -> list[str]:
        settings = ((f"--{each[-1]}", getattr(self, name)) for name, each in _SPELLINGS.items())
        return [
            flag if value is True else f"{flag}={value}"
            for flag, value in settings
            if value is not None and value is not False and flag != "--verbose"
        ] + list(self.others)


def parse_ptx_options(options: Sequence[str]) -> PtxOptions:
    words = [
        word
        for option in options
        for word in re.split(r"[\s,]+", re.sub(r"^\s*(-Xptxas|--ptxas-options)=?", "", option))
        if word
    ]
    settings: dict[str, int | bool] = {}
    others = []
    while words:
        word = words.pop(0)
        if not word.startswith("-"):
            raise refusal_of(word, "An option starts with a dash.", "join it to its option with =")
        if "=" not in word and words and not words[0].startswith("-"):
            word += f"={words.pop(0)}"
        name, _, value = re.sub(r"^-O(?=[0-9])", "O=", word).lstrip("-").partition("=")
        if setting := _SETTING_OF.get(name):
            number = _number(word, value, *_RANGES[setting]) if setting in _RANGES else True
            if (value and number is True) or settings.setdefault(setting, number) != number:
                raise refusal_of(word, "It has a stray value, or two values.", "give it once")
        elif _FRONT_END.fullmatch(name) and name != "Ofc":
            raise refusal_of(
                word,
                "It belongs to the stage from C++ to PTX, and this code is past that.",
                "pass it when you compile the source, to cukiln.jit, cukiln.compile or nvcc",
            )
        elif _OURS.fullmatch(name):
            raise refusal_of(
                word, "cukiln sets the target, the input and the output.", "leave it out"
            )
        else:
            others.append(word)
    return PtxOptions(**settings, others=tuple(others))  # type: ignore[arg-type]


def _number(word: str, text: str, lowest: int, highest: int) -> int:
    if not re.fullmatch(r"[0-9]{1,3}", text) or not lowest <= int(text) <= highest:
        raise refusal_of(word, f"It takes a number from {lowest} to {highest}.", "correct it")
    return int(text)
