"""Reads the messages of one Databento file, a chunk at a time, and refuses what cannot be used."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import databento
import numpy as np
import zstandard
from databento.common.zstd import ZstdError, stream_reader
from databento_dbn import DBNError
from numpy.typing import NDArray

from trading.books.frames import has_whole_frames
from trading.errors import InputError

Messages = NDArray[Any]  # records with the fields of Databento's schema

BOOKS, TRADES = "mbp-10", "trades"
CHUNK = 2**17  # messages

_RECORD_TYPES = {BOOKS: 10, TRADES: 0}
_DTYPES = {BOOKS: databento.MBP10Msg._dtypes, TRADES: databento.TradeMsg._dtypes}
_MAX_HEADER_BYTES = 2**26
_CUT_SHORT = "it is cut short. Download it again"
_UNREADABLE = databento.BentoError, DBNError, ZstdError, zstandard.ZstdError, ValueError


class DbnFile:
    """A file of MBP-10 messages or of trades. Only its header and first message are read at once.

    Attributes:
        instrument: The one that its messages are for, or None if it has no message.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.instrument: str | None = None
        with self.errors_named():
            self._header_bytes = _header_bytes(path)
            store = databento.DBNStore.from_file(path)
            self.schema = str(store.schema or "mixed, as in a recording of the live feed")
            if self.schema not in _RECORD_TYPES:
                raise InputError(f"its schema is {self.schema}. It must be {BOOKS} or {TRADES}")
            if store.metadata.ts_out:
                raise InputError("its messages have a ts_out field. Record it without that")
            self._is_compressed = str(store.compression) == "zstd"
            self._symbols = databento.InstrumentMap()
            self._symbols.insert_metadata(store.metadata)
            next(self._checked(self._read(1)), None)

    def chunks(self) -> Iterator[Messages]:
        """Yields all the messages in the order of their receipt. Each chunk overwrites the last."""
        if self._is_compressed and not has_whole_frames(self.path):
            raise InputError(_CUT_SHORT)
        yield from self._checked(self._read(CHUNK))

    def _read(self, count: int) -> Iterator[Messages]:
        # The store's `to_ndarray` would take new memory for each chunk, and only warn of a cut.
        stream: Any = databento.DBNStore.from_file(self.path).reader
        stream.seek(self._header_bytes)
        dtype = np.dtype(_DTYPES[self.schema])
        buffer = np.empty(count * dtype.itemsize, np.uint8)
        while size := stream.readinto(buffer):
            if size % dtype.itemsize:
                raise InputError(_CUT_SHORT)
            yield buffer[:size].view(dtype)

    def _checked(self, chunks: Iterator[Messages]) -> Iterator[Messages]:
        number, last_time, last_kind = 1, 0, np.uint64(2**64 - 1)
        for messages in chunks:
            times = messages["ts_recv"].astype(np.int64)  # an undefined time becomes -1
            late = np.flatnonzero(np.diff(times, prepend=last_time) < 0)
            # A message starts with a word that gives its type, its publisher and its instrument.
            kinds = messages.view(np.uint64)[:: messages.itemsize // 8]
            for index in np.flatnonzero(np.diff(kinds, prepend=last_kind)):
                if messages[index]["rtype"] != _RECORD_TYPES[self.schema]:
                    raise InputError(f"message {number + index:,} is damaged or of another schema")
                self._check_instrument(messages[index])
            if len(late):
                raise InputError(f"message {number + late[0]:,} has no ts_recv, or is out of order")
            number, last_time, last_kind = number + len(messages), times[-1], kinds[-1]
            yield messages

    def _check_instrument(self, message: np.void) -> None:
        # A venue may give an instrument another number each day.
        day = datetime.fromtimestamp(int(message["ts_recv"]) // 10**9, UTC).date()
        number = int(message["instrument_id"])
        symbol = self._symbols.resolve(number, day) or f"instrument {number}"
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
            raise InputError(f"{self.path}: {error.strerror}") from None
        except EOFError:
            raise InputError(f"{self.path}: {_CUT_SHORT}") from None
        except _UNREADABLE as error:
            problem = f"it is no DBN file, or is damaged or cut short ({error})"
            raise InputError(f"{self.path}: {problem}") from None


def _header_bytes(path: Path) -> int:
    """Returns the length that the header states. The library would read that much, unchecked."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise InputError("this is a pipe or a device, not a file")
    with path.open("rb") as file:
        prelude = file.read(8) if file.peek().startswith(b"DBN") else stream_reader(file).read(8)
    if (size := 8 + int.from_bytes(prelude[4:], "little")) > _MAX_HEADER_BYTES:
        raise ValueError(f"its header would have {size:,} bytes")
    return size
