"""Invented order books, written with Databento's encoder."""

from datetime import date
from types import SimpleNamespace

import databento_dbn as dbn
import numpy as np
import zstandard

SECOND, EMPTY = 10**9, dbn.UNDEF_PRICE
START = 1_704_205_800 * SECOND  # 2024-01-02, 14:30 UTC


def book(seconds, bids=(), asks=(), *, trade=None, instrument=7, publisher=1, sequence=0):
    """Returns an MBP-10 message. A level is (price, size), and a trade is (side, size)."""
    bids, asks = (
        [(round(price * SECOND), size) for price, size in side] + [(EMPTY, 0)] * (10 - len(side))
        for side in (bids, asks)
    )
    levels = [
        dbn.BidAskPair(bid_px=bid, ask_px=ask, bid_sz=bid_size, ask_sz=ask_size)
        for (bid, bid_size), (ask, ask_size) in zip(bids, asks, strict=True)
    ]
    fields = _fields(seconds, *trade or ("N", 1), instrument, publisher)
    action = dbn.Action.TRADE if trade else dbn.Action.MODIFY
    return dbn.MBP10Msg(**fields, action=action, sequence=sequence, levels=levels)


def trade(seconds, side, size, *, instrument=7):
    return dbn.TradeMsg(**_fields(seconds, side, size, instrument, 1), action=dbn.Action.TRADE)


def _fields(seconds, side, size, instrument, publisher):
    time = START + round(seconds * SECOND)
    return {
        "publisher_id": publisher,
        "instrument_id": instrument,
        "ts_event": time - SECOND // 2,  # so that a reader which took this would make other bars
        "ts_recv": time,
        "price": 100 * SECOND,
        "size": size,
        "side": dbn.Side(side),
        "depth": 0,
    }


def random_books(count, seed, per_second=5):
    """Returns messages with shared times, trades, and thin, one-sided and crossed books."""
    random, messages = np.random.default_rng(seed), []
    times = np.cumsum(random.choice([0, 1, 2, 9], count, p=[0.3, 0.5, 0.15, 0.05])) / per_second
    bids = 10_000 + np.cumsum(random.integers(-1, 2, count))
    for sequence, (seconds, bid) in enumerate(zip(times, bids, strict=True)):
        ask = bid + random.choice([-1, 1, 2], p=[0.05, 0.7, 0.25])
        sides = [
            [
                (float(best + direction * level) / 100, int(random.integers(1, 50)))
                for level in range(random.choice([0, 3, 10], p=[0.05, 0.15, 0.8]))
            ]
            for best, direction in ((bid, -1), (ask, 1))
        ]
        traded = ("BAN"[random.integers(3)], int(random.integers(1, 9)))
        traded = traded if random.random() < 0.2 else None
        messages.append(book(float(seconds), *sides, trade=traded, sequence=sequence))
    return messages


def header(schema="mbp-10", symbols=None, **fields):
    """`symbols` gives each symbol's instrument numbers, for consecutive days."""
    mappings = [
        SimpleNamespace(
            raw_symbol=symbol,
            intervals=[
                SimpleNamespace(
                    start_date=date(2024, 1, day),
                    end_date=date(2024, 1, day + 1),
                    symbol=str(number),
                )
                for day, number in enumerate(numbers, 2)
            ],
        )
        for symbol, numbers in (symbols or {}).items()
    ]
    kinds = dbn.SType.RAW_SYMBOL, dbn.SType.INSTRUMENT_ID, schema and dbn.Schema(schema)
    return dbn.Metadata("XNAS.ITCH", START, *kinds, mappings=mappings, **fields).encode()


def write(path, messages, schema="mbp-10", **fields):
    data = header(schema, **fields) + b"".join(map(bytes, messages))
    compressor = zstandard.ZstdCompressor(write_checksum=True)
    path.write_bytes(compressor.compress(data) if path.suffix.lower() == ".zst" else data)
    return path
