"""Saves a tuner's winners to a file, beside those that the file has for other GPUs and keys."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cukiln.compiler.sources.spec import STRING_SOURCE_NAME
from cukiln.errors import InputError
from cukiln.files import write_output
from cukiln.log import warn
from cukiln.tuning.calls import Key, Outline, with_tuples
from cukiln.tuning.configurations import Configuration
from cukiln.tuning.records import WinnerRecord
from cukiln.tuning.rules import TuningRules
from cukiln.tuning.tracing import UntraceableError, expression_of
from cukiln.tuning.tuner import Tuner
from cukiln.winners.expressions import Expression
from cukiln.winners.file import Winner, WinnersFile, read_winners
from cukiln.winners.sources import files_of


def save_winners(tuner: Tuner, path: str) -> None:
    source = tuner.source
    if not tuner.records:
        raise _unsaved(
            source.kernel, "No call has been tuned yet.", "call it, or its search(), first"
        )
    if STRING_SOURCE_NAME in source.settings["sources"]:
        evidence = "Its source is a str, and a bundle is built from files."
        raise _unsaved(source.kernel, evidence, "give tune a Path")
    winners, files = [], dict[str, str]()
    for key, record in tuner.records.items():
        build = tuner.winner(record.configuration).module.build
        assert build
        winners.append(_winner_of(tuner, key, record, build.toolkit))
        files |= files_of(build)
    saved = WinnersFile(source.kernel, source.settings, files, winners)
    if os.path.isfile(path) and os.path.getsize(path):
        saved = _merged(read_winners(path), saved, tuner, path)
    saved = saved._replace(winners=sorted(saved.winners, key=lambda winner: winner.purpose))
    write_output(Path(path), saved.to_text().encode())


def _winner_of(tuner: Tuner, key: Key, record: WinnerRecord, toolkit: str) -> Winner:
    return Winner(
        gpu=tuner.source.device.name,
        target=tuner.source.device.target,
        toolkit=toolkit,
        arrays=dict(key.arrays),
        key_value=key.value,
        configuration=record.configuration,
        microseconds=round(1e6 * (record.tuning.winner.seconds or 0), 2),
        defines=tuner.source.defines_of(record.configuration),
        instantiation=record.instantiation,
        **_written_rules(tuner.rules, record.configuration, record.outline),
    )


def _written_rules(
    rules: TuningRules, configuration: Configuration, outline: Outline
) -> dict[str, Any]:
    """Returns the `key`, `launch` and `where` of a `Winner`, for calls with such arrays."""
    by_name = dict(zip(rules.parameters, outline, strict=True))
    # Each bool that is traced doubles the work, so those that no rule names are left out.
    traced = [
        None if isinstance(value, bool) and name not in rules.needs else value
        for name, value in by_name.items()
    ]

    def written(what: str, rule: Callable[[Outline], object]) -> str:
        try:
            text = expression_of(rule, rules.parameters, traced)
            if Expression(text)(by_name) != with_tuples(rule(outline)):
                raise UntraceableError("it gives another answer for a symbol than for a number")
        except UntraceableError as error:
            raise _unsaved(
                rules.kernel,
                f"The rule for {what} cannot be written as an expression, since {error}.",
                "use only operators, if, min, max, cukiln.cdiv, math.ceil and bit_length()",
            ) from None
        return text

    def written_setting(name: str) -> str:
        return written(
            name, lambda values: rules.settings[name]((*configuration.values(), *values))
        )

    return {
        "key": written("key", rules.key_value),
        "launch": {name: written_setting(name) for name in rules.settings},
        "where": written("where", lambda values: rules.allows(configuration, values)),
    }


def _merged(old: WinnersFile, new: WinnersFile, tuner: Tuner, path: str) -> WinnersFile:
    """Keeps the old winners that no new one replaces, and marks those that an edit has outdated."""
    if old.kernel != new.kernel:
        evidence = f"{path} holds those of {old.kernel}."
        raise _unsaved(new.kernel, evidence, "give each kernel a file of its own")
    is_edited = old.settings != new.settings or any(
        old.files.get(name, sha256) != sha256 for name, sha256 in new.files.items()
    )
    replaced = {winner.purpose for winner in new.winners}
    kept = [
        winner._replace(outdated=winner.outdated or is_edited or _has_other_rules(winner, tuner))
        for winner in old.winners
        if winner.purpose not in replaced
    ]
    if outdated := sum(winner.outdated for winner in kept):
        warn(
            f"{outdated:,} of the winners in {path} are for an older source or older rules. "
            "Tune them again, or delete them."
        )
    files = {**old.files, **new.files} if outdated < len(kept) else new.files
    return new._replace(files=dict(sorted(files.items())), winners=[*kept, *new.winners])


def _has_other_rules(winner: Winner, tuner: Tuner) -> bool:
    """Compares the rules, if there is a call with arrays like the winner's to trace them on."""
    if winner.configuration.keys() != tuner.rules.choices.keys():
        return True
    configuration = {name: with_tuples(winner.configuration[name]) for name in tuner.rules.choices}
    for key, record in tuner.records.items():
        if dict(key.arrays) == winner.arrays:
            with contextlib.suppress(InputError):
                return winner != winner._replace(
                    **_written_rules(tuner.rules, configuration, record.outline)
                )
            return True
    return False


def _unsaved(kernel: str, evidence: str, *fix: str) -> InputError:
    summary = f"The winners of {kernel} cannot be saved"
    return InputError(summary, cause="invalid-tuning", evidence=evidence, fix=fix)
