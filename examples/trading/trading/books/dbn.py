"""Reads the messages of one Databento file, a chunk at a time, and refuses what cannot be used."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import databento
import numpy as np
import zstandard
from databento.common.zstd import ZstdError
from databento_dbn import DBNError
from numpy.typing import NDArray

from trading.books.frames import has_whole_frames
from trading.errors import InputError

Messages = NDArray[Any]  # records with the fields of Databento's schema

BOOKS, TRADES = "mbp-10", "trades"
CHUNK = 2**17  # messages

_RECORD_TYPES = {BOOKS: 10, TRADES: 0}
_DTYPES = {BOOKS: databento.MBP10Msg._dtypes, TRADES: databento.TradeMsg._dtypes}
_CUT_SHORT = "it is cut short. Download it again"
_UNREADABLE = databento.BentoError, DBNError, ZstdError, zstandard.ZstdError, ValueError


class DbnFile:
    """A file of MBP-10 messages or of trades. Only its header has been read so far.

    Attributes:
        instrument: The one that its messages are for, once some have been read.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.instrument: str | None = None
        with self.errors_named():
            store = databento.DBNStore.from_file(path)
            self.schema = str(store.schema or "mixed, as in a recording of the live feed")
            if self.schema not in _RECORD_TYPES:
                raise InputError(f"its schema is {self.schema}. It must be {BOOKS} or {TRADES}")
            if store.metadata.ts_out:
                raise InputError("its messages have a ts_out field. Record it without that")
        # A venue may give an instrument another number each day.
        self._symbols = {
            interval["symbol"]: symbol
            for symbol, intervals in store.mappings.items()
            for interval in intervals
        }

    def chunks(self) -> Iterator[Messages]:
        """Yields all the messages in the order of their receipt. Each chunk overwrites the last."""
        read, latest = 0, 0
        for messages in self._unchecked_chunks():
            # A message starts with a word that gives its kind, its publisher and its instrument.
            kinds = messages.view(np.uint64)[:: messages.itemsize // 8].copy()
            for index in (0, *np.flatnonzero(kinds[1:] != kinds[:-1]) + 1):
                if messages[index]["rtype"] != _RECORD_TYPES[self.schema]:
                    raise InputError(
                        f"message {read + index + 1:,} is damaged or of another schema"
                    )
                self._check_instrument(messages[index])
            times = messages["ts_recv"].astype(np.int64)  # an undefined time becomes -1
            if len(late := np.flatnonzero(np.diff(times, prepend=latest) < 0)):
                raise InputError(
                    f"message {read + late[0] + 1:,} has no ts_recv, or is out of order"
                )
            read, latest = read + len(messages), times[-1]
            yield messages

    def _unchecked_chunks(self) -> Iterator[Messages]:
        store = databento.DBNStore.from_file(self.path)
        if str(store.compression) == "zstd" and not has_whole_frames(self.path):
            raise InputError(_CUT_SHORT)
        stream: Any = store.reader
        stream.read(int.from_bytes(stream.read(8)[4:], "little"))  # the header, after its length
        # `to_ndarray` would take new memory for each chunk, and only warn of a cut message.
        dtype = np.dtype(_DTYPES[self.schema])
        buffer = np.empty(CHUNK * dtype.itemsize, np.uint8)
        while size := stream.readinto(buffer):
            if size % dtype.itemsize:
                raise InputError(_CUT_SHORT)
            yield buffer[:size].view(dtype)

    def _check_instrument(self, message: np.void) -> None:
        number = message["instrument_id"]
        symbol = self._symbols.get(str(number), f"instrument {number}")
        instrument = f"{symbol} from publisher {message['publisher_id']}"
        if self.instrument not in (None, instrument):
            raise InputError(
                f"it has several instruments, such as {self.instrument} and {instrument}. "
                "Ask Databento for one symbol, on one venue"
            )
        self.instrument = instrument

    @contextmanager
    def errors_named(self) -> Iterator[None]:
        """Turns each failure to read this file into an `InputError` that names it."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror or 'there is no such file'}") from None
        except EOFError:
            raise InputError(f"{self.path}: {_CUT_SHORT}") from None
        except _UNREADABLE as error:
            problem = f"it is no DBN file, or is damaged or cut short ({error})"
            raise InputError(f"{self.path}: {problem}") from None
