"""Order-book files, with NumPy's imbalance. tests/gpu/trading compares the kernel with that."""

import os
import tracemalloc
from itertools import groupby, pairwise

import databento_dbn
import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from support.books import EMPTY, SECOND, START, book, header, random_books, trade, write
from trading.books import dbn, levels, overlaps, summaries
from trading.books.reader import read_books
from trading.errors import InputError
from trading.features import BOOK_FEATURES, FLOW_FEATURES, WARM_UP, flow_features, market_features
from trading.reference.books import imbalance

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

MESSAGES = random_books(400, 0)
BIDS, ASKS = [(99, 5), (97, 15)], [(101, 4), (102, 4)]


def read(*paths, seconds=1.0):
    return read_books(paths, seconds, imbalance=imbalance)


def refusal(*paths):
    with pytest.raises(InputError) as caught:
        read(*paths)
    return str(caught.value)


def assert_same(bars, other):
    np.testing.assert_array_equal(bars.columns(), other.columns())


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return read(write(tmp_path_factory.mktemp("books") / "whole.dbn", MESSAGES))


@pytest.fixture
def file(tmp_path):
    return tmp_path / "day.dbn"


def test_bars_of_a_few_messages(file):
    messages = [
        book(0.0, BIDS),  # which has no price, so there is no bar yet
        book(1.0, BIDS, ASKS),
        book(1.2, [(100.5, 2), *BIDS], ASKS, trade=("B", 3)),
        book(1.4, [(97, 15)], ASKS, trade=("A", 5)),
        book(1.999999999, BIDS, ASKS, trade=("N", 1)),
        book(2.0, [(103, 1)], ASKS),  # crossed
        book(7.5, [], ASKS, trade=("A", 1)),
    ]
    bars = read(write(file, messages))
    assert np.transpose(bars.columns()[:5]).tolist() == [
        [100, 100.75, 99, 100, 9],
        [100, 100, 100, 100, 0],
        [100, 100, 100, 100, 1],
    ]
    assert [column.tolist() for column in vars(bars.flow).values()] == [
        [3, 0, 0],
        [5, 0, 1],
        [20, 1, 0],
        [8, 8, 8],
    ]
    assert {name: column.tolist() for name, column in vars(bars.book).items()} == {
        "best_imbalance": [-4 + 2 - 2 + 5, 1, -1],
        "total_imbalance": [-8 + (2 + 5 + 15) - (2 + 5 + 15) + (5 + 15), 1 - 15, -1],
        "best_bid_size": [5, 1, 0],
        "best_ask_size": [4, 4, 4],
        "bid_reach": [1.5, 0, 0],
        "ask_reach": [0.5, 0.5, 0.5],
        "spread": [2, 2, 2],
    }


def plain_imbalance(before, after):
    """Cont, Kukanov and Stoikov's formula, for one level."""
    old_bid, new_bid = (
        -np.inf if each.bid_px == EMPTY else each.bid_px for each in (before, after)
    )
    return (
        (new_bid >= old_bid) * after.bid_sz
        - (new_bid <= old_bid) * before.bid_sz
        - (after.ask_px <= before.ask_px) * after.ask_sz
        + (after.ask_px >= before.ask_px) * before.ask_sz
    )


def test_bars_agree_with_a_loop_over_the_messages(whole):
    expected, close = [], None
    pairs = pairwise([MESSAGES[0], *MESSAGES])
    for _, changes in groupby(pairs, lambda pair: pair[1].ts_recv // SECOND):
        befores, messages = zip(*changes, strict=True)
        tops = [message.levels[0] for message in messages]
        middles = [
            (top.pretty_bid_px + top.pretty_ask_px) / 2
            for top in tops
            if top.pretty_bid_px <= top.pretty_ask_px
        ] or [close]
        close = middles[-1]
        volume = sum(each.size for each in messages if each.action == databento_dbn.Action.TRADE)
        flow = sum(
            plain_imbalance(*levels)
            for before, after in zip(befores, messages, strict=True)
            for levels in zip(before.levels, after.levels, strict=True)
        )
        expected.append([middles[0], max(middles), min(middles), close, volume, flow])
    found = np.transpose([*whole.columns()[:5], whole.book.total_imbalance])
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_prices_that_differ_in_their_last_unit_are_told_apart():
    books = np.zeros((2, 10), levels.LEVEL)
    books["bid_price"][:, 0], books["bid_size"][:, 0] = [2**60, 2**60 + 1], 2**32 - 1
    assert imbalance(books, np.array([0, 1]))[0, 0] == 2**32 - 1


@settings(max_examples=40)
@given(data=st.data(), chunk=st.sampled_from([1, 7, 1000]))
def test_chunks_files_and_overlaps_change_no_bar(tmp_path_factory, data, chunk):
    messages, folder = MESSAGES[:60], tmp_path_factory.mktemp("split")
    expected = read(write(folder / "whole", messages))
    # No two files start at the same time, unless the first also ends at it.
    starts = data.draw(
        st.lists(st.integers(3, 59), max_size=4, unique_by=lambda index: messages[index].ts_recv)
    )
    for start, end in pairwise([0, *sorted(starts), 60]):
        overlap, suffix = data.draw(st.tuples(st.integers(0, 40), st.sampled_from(["", ".zst"])))
        write(folder / f"{999 - start}.dbn{suffix}", messages[start : end + overlap])
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(dbn, "CHUNK", chunk)
        assert_same(read(folder), expected)


@pytest.mark.parametrize("second", [slice(2, None), slice(1, None), slice(None)], ids=str)
def test_file_may_end_among_messages_of_one_time(tmp_path, second):
    messages = [book(1, BIDS, ASKS, trade=("B", size)) for size in (1, 2, 4)] + [
        book(2, BIDS, ASKS)
    ]
    files = write(tmp_path / "b.dbn", messages[:2]), write(tmp_path / "a.dbn", messages[second])
    assert read(*files).volume.tolist() == [7, 0]


def test_twin_trades_count_twice_and_a_copied_file_once(tmp_path):
    twins = [book(1, BIDS, ASKS, trade=("B", 5))] * 2
    for name in ("a.dbn", "a.dbn.zst", "copy.DBN"):
        write(tmp_path / name, twins)
    assert read(tmp_path).volume.tolist() == [10]


@pytest.mark.parametrize("kept", [50, 171, 399])
def test_later_messages_change_no_earlier_bar_or_feature(file, whole, kept):
    bars = read(write(file, MESSAGES[:kept]))
    # The last bar is whole too, unless the next message belongs to it.
    count = len(bars) - (MESSAGES[kept - 1].ts_recv // SECOND == MESSAGES[kept].ts_recv // SECOND)
    assert_same(bars.head(count), whole.head(count))
    for features in (market_features, flow_features):
        np.testing.assert_array_equal(features(bars)[:count], features(whole)[:count])


def test_placeholder_for_an_ask_makes_no_price(file):
    asks = ASKS, [(2147, 1)], [(103, 1)]
    messages = [book(seconds, BIDS, side) for seconds, side in enumerate(asks)]
    assert read(write(file, messages)).close.tolist() == [100, 100, 101]


def test_file_in_the_gap_of_another_is_not_taken_for_an_overlap(tmp_path):
    write(tmp_path / "a.dbn", MESSAGES[:100] + MESSAGES[200:])
    write(tmp_path / "b.dbn", MESSAGES[100:200])
    assert "b.dbn: an earlier file reaches into its time, but lacks" in refusal(tmp_path)


def test_longer_bars_hold_the_same_flow(file, whole):
    longer = read(write(file, MESSAGES), seconds=10)
    assert len(longer) == len({message.ts_recv // (10 * SECOND) for message in MESSAGES})
    assert longer.volume.sum() == whole.volume.sum()
    assert longer.book.total_imbalance.sum() == whole.book.total_imbalance.sum()


def test_book_features_follow_the_others_and_are_of_order_one(file):
    write(file, random_books(5000, 1))
    table, without = flow_features(read(file)), flow_features(read_books([file]))
    np.testing.assert_array_equal(table[:, :FLOW_FEATURES], without)
    added = table[WARM_UP:, FLOW_FEATURES:]
    assert added.shape[1] == BOOK_FEATURES and 0.4 < added.std(0).min() < added.std(0).max() < 1.5
    assert abs(np.triu(np.corrcoef(added.T), 1)).max() < 0.95


def test_trade_files_fill_in_and_count_nothing_twice(tmp_path):
    books = [book(seconds, BIDS, ASKS, trade=("B", 2)) for seconds in (1, 2, 2.5, 5)]
    trades = [trade(0, "A", 9), trade(2.5, "B", 2), trade(3, "A", 6), trade(5, "B", 2)]
    file = write(tmp_path / "xnas-20240102.mbp-10.dbn.zst", books)
    write(
        tmp_path / "xnas-20240102.trades.dbn",
        [*trades, trade(5.5, "A", 1), trade(8, "A", 9)],
        "trades",
    )
    write(tmp_path / "overlap.dbn", trades[1:3], "trades")
    for path in (tmp_path, file):
        bars = read(path)
        assert bars.flow.buy_volume.tolist() == [2, 4, 0, 2]
        assert bars.flow.sell_volume.tolist() == [0, 0, 6, 1]
        assert bars.low.tolist() == [100] * 4 and bars.flow.bid_size.tolist() == [20] * 4


def test_folder_may_hold_what_a_download_brings(tmp_path, whole):
    write(tmp_path / "A.DBN.ZST", MESSAGES)
    write(tmp_path / "holiday.dbn.zst", [])
    (tmp_path / "old.dbn").mkdir()
    (tmp_path / "manifest.json").write_text("{}")
    (tmp_path / "._A.DBN.ZST").write_bytes(b"\0\5\26\7")
    assert_same(read_books(str(tmp_path), imbalance=imbalance), whole)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_version_of_dbn_is_read(file, whole, version):
    assert_same(read(write(file, MESSAGES, version=version)), whole)


def test_zstd_file_may_have_many_frames(tmp_path, whole):
    skippable = b"\x50\x2a\x4d\x18\3\0\0\0abc"
    frames = map(zstandard.compress, [header(), *map(bytes, MESSAGES)])
    (path := tmp_path / "frames.dbn.zst").write_bytes(skippable.join(frames))
    assert_same(read(path), whole)


def test_one_symbol_may_have_another_number_each_day(file):
    messages = [book(1, BIDS, ASKS, instrument=7), book(86_401, BIDS, ASKS, instrument=8)]
    assert len(read(write(file, messages, symbols={"GOOG": [7, 8], "GOOGL": [8, 9]}))) == 2


@pytest.mark.parametrize(
    ("other", "symbols", "words"),
    [
        ({"instrument": 8}, None, "instrument 7 from publisher 1 and instrument 8"),
        ({"instrument": 8}, {"ESH4": [7], "ESM4": [8]}, "ESH4 from publisher 1 and ESM4"),
        ({"instrument": 8}, {"AAPL": [7, 8], "MSFT": [8, 7]}, "AAPL from publisher 1 and MSFT"),
        ({"instrument": 8}, {"ES.c.0": [7, 8]}, "ES.c.0 from publisher 1 and instrument 8"),
        ({"publisher": 2}, {"AAPL": [7]}, "publisher 1 and AAPL from publisher 2"),
    ],
)
@pytest.mark.parametrize("chunk", [1, 100])
def test_several_instruments_are_refused(file, monkeypatch, chunk, other, symbols, words):
    monkeypatch.setattr(dbn, "CHUNK", chunk)
    messages = [book(1, BIDS, ASKS), book(2, BIDS, ASKS, **other), book(3, BIDS, ASKS)]
    message = refusal(write(file, messages, symbols=symbols))
    assert message.startswith(f"{file}: it has several instruments") and words in message


def test_files_of_two_instruments_are_refused(tmp_path):
    write(tmp_path / "a.dbn", MESSAGES, symbols={"AAPL": [7]})
    write(tmp_path / "b.dbn", [trade(1, "B", 1)], "trades", symbols={"MSFT": [7]})
    assert "a.dbn has AAPL from publisher 1, and" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("messages", "fields", "words"),
    [
        ([], {"schema": "mbp-1"}, "its schema is mbp-1. It must be mbp-10 or trades"),
        ([], {"schema": None}, "its schema is mixed"),
        ([], {"ts_out": True}, "ts_out"),
        ([], {}, "no mbp-10 message"),
        ([trade(1, "B", 1)], {"schema": "trades"}, "Trades alone"),
        ([book(1, BIDS, ASKS), *[trade(1, "B", 1)] * 23], {}, "message 2 is damaged"),
        ([book(2, BIDS, ASKS), book(1, BIDS, ASKS)], {}, "message 2 has no ts_recv, or is out of"),
        ([book(1, BIDS), book(2, [], ASKS)], {}, "a bid and an ask near each other"),
        ([book(1, [(-31, 1)], [(-30, 1)])], {}, "a mid price of -30.5"),
    ],
)
def test_unusable_file_is_refused_with_its_cause(file, messages, fields, words):
    assert words in refusal(write(file, messages, **fields))


def test_message_with_no_time_is_refused(file):
    timeless = bytes(book(0, BIDS, ASKS)).replace(START.to_bytes(8, "little"), b"\xff" * 8)
    assert "message 1 has no ts_recv" in refusal(write(file, [timeless]))


@pytest.mark.parametrize("name", ["cut.dbn", "cut.dbn.zst"])
def test_cut_file_is_refused_wherever_it_ends(tmp_path, name):
    data = write(path := tmp_path / name, MESSAGES).read_bytes()
    sizes = [*range(0, 240, 7), *range(240, len(data), 997), *range(len(data) - 6, len(data))]
    for size in sizes:
        # Nothing in a plain file shows that it ends after the wrong message.
        if name == "cut.dbn.zst" or (size - len(header())) % 368:
            path.write_bytes(data[:size])
            assert (message := refusal(path)).startswith(f"{path}: ") and "cut short" in message


def test_damaged_or_foreign_file_is_refused(tmp_path):
    data = bytearray(write(path := tmp_path / "day.dbn.zst", MESSAGES).read_bytes())
    data[len(data) // 2] ^= 1
    for wrong in (data, b"open,high,low,close,volume\n", zstandard.compress(b"text" * 99)):
        path.write_bytes(wrong)
        assert refusal(path).startswith(f"{path}: ")


@pytest.mark.parametrize("compress", [bytes, zstandard.compress])
def test_header_of_an_absurd_length_is_refused_unread(file, compress):
    file.write_bytes(compress(header()[:7] + b"\xff" + header()[8:]))
    assert "its header would have 4,278" in refusal(file)


def test_what_is_no_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe.dbn")
    assert "a pipe or a device" in refusal(tmp_path)
    assert "File name too long" in refusal(tmp_path / ("x" * 300) / "a.mbp-10.dbn")
    assert "no mbp-10 message" in refusal()


def test_limit_on_bars_holds_for_all_the_files_together(tmp_path, monkeypatch):
    for start in range(0, 400, 100):
        write(tmp_path / f"{start}.dbn", MESSAGES[start : start + 100])
    monkeypatch.setattr(summaries, "MAX_BARS", 40)
    with pytest.raises(InputError, match=r"00\.dbn: the files make over 40 bars"):
        read_books(tmp_path, threads=1)


def test_input_past_the_limits_is_refused(file, monkeypatch):
    monkeypatch.setattr(summaries, "MAX_BARS", 50)
    assert "over 50 bars. Raise --bar-seconds" in refusal(write(file, MESSAGES))
    monkeypatch.setattr(overlaps, "_MAX_SIMULTANEOUS", 5)
    assert "over 5 messages have the ts_recv" in refusal(write(file, [book(1, BIDS, ASKS)] * 6))


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(dbn, "CHUNK", 4000)
    peaks = []
    for copies in (40, 400):
        path = write(tmp_path / "day.dbn.zst", (bytes(message) * copies for message in MESSAGES))
        tracemalloc.start()
        read(path)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0] < 400 * len(MESSAGES) * 368 / 4
