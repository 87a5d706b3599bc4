"""Saves all of a trainer's state, so that a restored run goes on to the very same result."""

import hashlib
import io
import pickle
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from trading.bars import Bars
from trading.errors import InputError
from trading.saving import replacing
from trading.settings import Settings, flag
from trading.trainer import Trainer

FORMAT = 1
# These may change on restoring, as they are the cures for a collapse.
_ADJUSTABLE = ("learning_rate", "target_rate", "epsilon_floor")


class Checkpoint:
    """It belongs to one history of bars and one set of settings, and refuses any other."""

    def __init__(self, folder: Path, bars: Bars, settings: Settings) -> None:
        self.path = folder / "checkpoint.pt"
        self._fixed = {
            flag(name): value
            for name, value in (asdict(settings) | asdict(settings.architecture)).items()
            if name not in ("architecture", *_ADJUSTABLE)
        }
        self._bars = _digest(bars)

    def save(self, trainer: Trainer) -> None:
        contents = {"settings": self._fixed, "bars": self._bars, "trainer": trainer.state()}
        packed = io.BytesIO()  # PyTorch's own writer reports a full disk without naming it
        torch.save({"format": FORMAT, **contents}, packed)
        with replacing(self.path) as file:
            file.write(packed.getbuffer())

    def restore(self, trainer: Trainer) -> None:
        saved = self._read()
        for name, value in self._fixed.items():
            if (before := saved["settings"][name]) != value:
                raise InputError(f"{self.path} was trained with {name} {before}, not {value}.")
        if saved["bars"] != self._bars:
            raise InputError(f"{self.path} was trained on other bars.")
        trainer.restore(saved["trainer"])

    def _read(self) -> dict[str, Any]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                if archive.testzip():  # PyTorch does not look at its own checksums
                    raise zipfile.BadZipFile
            saved = torch.load(self.path, map_location="cpu", weights_only=True)
        except OSError as error:
            raise InputError(f"{self.path} cannot be read: {error.strerror}") from None
        except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError):
            raise InputError(f"{self.path} is damaged, or is no checkpoint.") from None
        if not isinstance(saved, dict) or saved.get("format") != FORMAT:
            raise InputError(f"{self.path} is no checkpoint of format {FORMAT}.")
        return saved


def _digest(bars: Bars) -> str:
    digest = hashlib.sha256()
    flow = vars(bars.flow).values() if bars.flow else ()
    for column in (bars.open, bars.high, bars.low, bars.close, bars.volume, *flow):
        digest.update(column.tobytes())
    return digest.hexdigest()
