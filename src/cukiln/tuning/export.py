"""Saves a tuner's winners to a file, beside those that the file has for other GPUs and keys."""

import os
from collections.abc import Callable
from pathlib import Path

from cukiln.compiler.sources.spec import STRING_SOURCE_NAME
from cukiln.errors import InputError
from cukiln.files import write_output
from cukiln.log import warn
from cukiln.tuning.calls import Key, Outline, with_tuples
from cukiln.tuning.records import WinnerRecord
from cukiln.tuning.tracing import UntraceableError, expression_of
from cukiln.tuning.tuner import Tuner
from cukiln.winners.expressions import Expression
from cukiln.winners.file import Winner, WinnersFile, read_winners
from cukiln.winners.sources import files_of


def save_winners(tuner: Tuner, path: str) -> None:
    name, sources = tuner.source.kernel, tuner.source.request.module.sources
    if not tuner.records:
        raise _unsaved(name, "No call has been tuned yet.", "call it, or its search(), first")
    if any(source.name == STRING_SOURCE_NAME for source in sources):
        raise _unsaved(
            name, "Its source is a str, and a bundle is built from files.", "give tune a Path"
        )
    winners, files = [], dict[str, str]()
    for key, record in tuner.records.items():
        build = tuner.winner(dict(record.tuning.winner.configuration)).module.build
        assert build
        winners.append(_winner_of(tuner, key, record, build.toolkit))
        files |= files_of(build)
    saved = WinnersFile(name, sources[0].options, files, winners)
    if os.path.isfile(path) and os.path.getsize(path):
        saved = _merged(read_winners(path), saved, path)
    saved = saved._replace(winners=sorted(saved.winners, key=lambda winner: winner.purpose))
    write_output(Path(path), saved.to_text().encode())


def _winner_of(tuner: Tuner, key: Key, record: WinnerRecord, toolkit: str) -> Winner:
    source, rules, trial = tuner.source, tuner.rules, record.tuning.winner
    configuration = dict(trial.configuration)

    def written(what: str, rule: Callable[[Outline], object]) -> str:
        try:
            text = expression_of(rule, rules.parameters, record.outline)
            result = Expression(text)(dict(zip(rules.parameters, record.outline, strict=True)))
            if result != with_tuples(rule(record.outline)):
                raise UntraceableError("it gives another answer for a symbol than for a number")
        except UntraceableError as error:
            raise _unsaved(
                source.kernel,
                f"The rule for {what} cannot be written as an expression, since {error}.",
                "use only operators, if, min, max, cukiln.cdiv, math.ceil and bit_length()",
            ) from None
        return text

    def written_setting(name: str) -> str:
        rule = rules.settings[name]
        return written(name, lambda outline: rule((*configuration.values(), *outline)))

    return Winner(
        gpu=source.device.name,
        target=source.device.target,
        toolkit=toolkit,
        arrays=dict(key.arrays),
        key=written("key", rules.key_value),
        key_value=key.value,
        launch={name: written_setting(name) for name in rules.settings},
        microseconds=round(1e6 * (trial.seconds or 0), 2),
        defines=source.fixed_defines | source.defines_of(configuration),
        template_arguments=source.template_arguments_of(configuration),
        instantiation=record.instantiation,
        where=written("where", lambda outline: rules.allows(configuration, outline)),
    )


def _merged(old: WinnersFile, new: WinnersFile, path: str) -> WinnersFile:
    """Keeps the old winners that no new one replaces, and marks them if the source has changed."""
    if old.kernel != new.kernel:
        raise _unsaved(
            new.kernel, f"{path} holds those of {old.kernel}.", "give each kernel a file of its own"
        )
    replaced = {winner.purpose for winner in new.winners}
    kept = [winner for winner in old.winners if winner.purpose not in replaced]
    is_edited = any(old.files.get(name, sha256) != sha256 for name, sha256 in new.files.items())
    if is_edited or list(old.options) != list(new.options):
        kept = [winner._replace(outdated=True) for winner in kept]
    elif kept:
        new = new._replace(files=dict(sorted({**old.files, **new.files}.items())))
    if outdated := sum(winner.outdated for winner in kept):
        warn(
            f"{outdated:,} of the winners in {path} are for an older source. "
            "Tune them again, or delete them."
        )
    return new._replace(winners=[*kept, *new.winners])


def _unsaved(kernel: str, evidence: str, *fix: str) -> InputError:
    summary = f"The winners of {kernel} cannot be saved"
    return InputError(summary, cause="invalid-tuning", evidence=evidence, fix=fix)
