"""Saves all of a trainer's state, so that a restored run goes on to the very same result."""

import hashlib
import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from trading.bars import Bars
from trading.errors import InputError
from trading.flags import flag
from trading.output import atomic_write
from trading.settings import Settings
from trading.trainer import Trainer

FORMAT = 2
# Format 1 lacks these settings, and each round's `model_error`. It is otherwise the same.
_FORMAT_1_SETTINGS = {"algorithm": "dqn", "curiosity": 0.0}


class Checkpoints:
    """Saves and restores the checkpoints of one history of bars and one set of settings.

    A checkpoint of other bars or settings is refused. `origin` holds the flags that say where the
    bars came from, which are needed to start the run again.
    """

    def __init__(self, bars: Bars, settings: Settings, origin: dict[str, Any]) -> None:
        self._flags, self._adjustable = settings.flags, settings.rates
        self._bars_digest, self._origin = _digest(bars), origin

    def save(self, trainer: Trainer, path: Path) -> None:
        metadata = {"settings": self._flags, "origin": self._origin, "bars": self._bars_digest}
        packed = io.BytesIO()  # PyTorch's own writer reports a full disk without naming it
        torch.save({"format": FORMAT, **metadata, "trainer": trainer.state()}, packed)
        with atomic_write(path) as file:
            file.write(packed.getbuffer())

    def restore(self, trainer: Trainer, path: Path) -> None:
        saved = _read(path)
        finished = len(saved["trainer"]["rounds"]) == trainer.settings.total_rounds
        changes = [
            f"{flag(name)} {before}, not {now}"
            for name, now in self._flags.items()
            if (before := saved["settings"].get(name, now)) != now
            and (finished or name not in self._adjustable)
        ]
        if changes:
            ended = " to its end" if finished else ""
            raise InputError(f"{path} was trained{ended} with {'; '.join(changes)}.")
        if saved["bars"] != self._bars_digest:
            raise InputError(f"{path} was trained on other bars.")
        trainer.restore(saved["trainer"])


def stored_flags(path: Path) -> dict[str, Any]:
    """Returns the flags of the run that wrote a checkpoint, by their names in Python."""
    saved = _read(path)
    return {**saved["settings"], **saved["origin"]}


def _read(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # PyTorch does not look at its own checksums
                raise zipfile.BadZipFile
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError):
        raise InputError(f"{path} is damaged, or is no checkpoint.") from None
    if not isinstance(saved, dict) or saved.get("format") not in (1, FORMAT):
        raise InputError(f"{path} is no checkpoint of format 1 or {FORMAT}.")
    if saved["format"] == 1:
        saved["settings"] |= _FORMAT_1_SETTINGS
    return saved


def _digest(bars: Bars) -> str:
    digest = hashlib.sha256()
    for column in bars.columns():
        digest.update(column.tobytes())
    return digest.hexdigest()
