from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from trading.errors import InputError
from trading.files import formats, read_bars
from trading.synthetic import generate

CLEAN = """\
date,open,high,low,close,volume
2024-01-31,998.75,1000.5,996.5,999.5,0
2024-02-02,999.5,1001.75,997.25,1000.25,15340
2024-02-13,1000.25,1002.5,998.5,1001.5,900
"""
HEADER, *ROWS = CLEAN.splitlines()
VALUES = [[float(cell) for cell in row.split(",")[1:]] for row in ROWS]
NAMES = HEADER.split(",")[1:]
FRAME = pd.DataFrame(VALUES, pd.date_range("2024-01-01", periods=3, tz="Asia/Tokyo"), NAMES)


@pytest.fixture
def read(tmp_path):
    """Saves text, bytes or a DataFrame under a name that does not tell its format, and reads it."""

    def read(content):
        if isinstance(content, pd.DataFrame):
            content = content.to_parquet()
        path = tmp_path / "bars.dat"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_bars(path)

    return read


def rows(bars):
    return np.c_[bars.open, bars.high, bars.low, bars.close, bars.volume].tolist()


def timed(*times, name="time", order=1):
    lines = [time + row[10:] for time, row in zip(times, ROWS, strict=True)]
    return "\n".join([HEADER.replace("date", name), *lines[::order]])


@pytest.mark.parametrize("form", ["to_csv", "to_parquet"])
def test_every_bit_survives_a_round_trip(read, form):
    bars = generate(300, 0)
    frame = pd.DataFrame({name: getattr(bars, name) for name in NAMES} | vars(bars.flow))
    frame.columns = [name.replace("_", " ").title() for name in frame.columns]
    again = read(getattr(frame.iloc[:, ::-1].assign(note="x"), form)())
    assert rows(again) == rows(bars)
    np.testing.assert_equal(vars(again.flow), vars(bars.flow))


SAVED = {
    "clean": CLEAN,
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "legacy code page": CLEAN.replace("\n", ",café\n").encode("cp1252"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("15340", "15.340"),
    "thousands": CLEAN.replace("15340", '"15,340"'),
    "title and blank rows": "Prices, daily\n\n" + CLEAN.replace("\n", "\n\n  \n,,,,,\n,,\n"),
    "padded and quoted": "\n".join(
        '"' + row.replace(",", '" , "') + '"' for row in [HEADER, *ROWS]
    ),
    "no time": "\n".join(row.partition(",")[2] for row in [HEADER, *ROWS]),
    "CSV index, newest first": FRAME[::-1].to_csv(),
    "Parquet index, newest first": FRAME[::-1],
    "Parquet counter, newest first": FRAME.set_axis(pd.RangeIndex(3, name="time"))[::-1],
    "Parquet index of two levels": pd.concat({"X": FRAME[::-1]}, names=["symbol", "date"]),
    "Parquet text": FRAME.astype(str),
    "Parquet decimals": FRAME.map(Decimal),
    "Parquet nullable": FRAME.convert_dtypes(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_saved_another_way_gives_the_same_bars(read, way):
    bars = read(SAVED[way])
    assert (rows(bars), bars.flow) == (VALUES, None)


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("Timestamp", ["1700000000000000001", "1700000000000000002", "1700000000000000003"]),
        ("Date", ["31/01/2024", "02/02/2024", "13/02/2024"]),
        ("Date", ["12/31/2023", "1/2/2024", "1/13/2024"]),
        ("Date", ["01/02/2024", "01/03/2024", "01/04/2024"]),
        ("Date", ["30 Apr 2024", "2 Jun 2024", "1 Aug 2024"]),
        ("Date Time", ["2024-11-03 01:30-04:00", "2024-11-03 01:00-05:00", "2024-11-03T07:00Z"]),
        ("<DATE>,<TIME>", ["2024.01.02,09:30", "2024.01.02,16:00", "2024.01.03,09:30"]),
        ("Time", ["1/13/2024 12:30 AM", "1/13/2024 9:30 AM", "1/13/2024 1:30 PM"]),
        ("Gmt time", ["31.01.2024 09:30:00", "31.01.2024 09:31:00", "01.02.2024 09:30:00"]),
    ],
)
def test_bars_come_oldest_first(read, name, times, order):
    assert rows(read(timed(*times, name=name, order=order))) == VALUES


REFUSED = {
    "line 3, column close: '' is not a finite": CLEAN.replace("1000.25,15340", ",15340"),
    "line 4, column volume: '1e999' is not a finite": CLEAN.replace("900", "1e999"),
    r"line 4, column volume: '9\x00\x1b0'": CLEAN.replace("900", "9\0\x1b0"),
    "line 2, column low: '0' is not a price": CLEAN.replace("996.5", "0"),
    "line 10, column volume: '-9' is not a size": CLEAN.replace("\n", "\n \n\n").replace(
        "900", "-9"
    ),
    "line 2, column high: '999' is below the bar's close": CLEAN.replace("1000.5", "999"),
    "line 2, column low: '999' is above the bar's open": CLEAN.replace("996.5", "999"),
    "line 2, column volume: '1,500' may mark": "open,high,low,close,volume\n" + '2,2,2,2,"1,500"',
    "line 2, column open: '1.500' may mark": "open;high;low;close;volume\n1.500;1.500;2;2;7",
    "expected 6 cells, found 7": CLEAN.replace("15340", "15,340"),
    "line 4: '2024-02-13,1000.25,1002.5,998.5' does not fit": CLEAN[:-12],
    "Is a quote left open?": CLEAN.replace("\n", ",x\n").replace("15340,x", '15340,"x'),
    "line 4, column time: '2' repeats": timed("1", "2", "2"),
    "line 4, column time: '2' is out of order": timed("1", "3", "2"),
    "line 3, column time: 'soon' cannot be read": timed("2024-01-02", "soon", "2024-01-04"),
    "the day or the month first": timed("01/03/2024", "02/02/2024", "03/01/2024"),
    "2 columns named close": CLEAN.replace("date", "Close"),
    "no column low": CLEAN.replace("low", "lo"),
    "no column buy_volume, sell_volume, ask_size": FRAME.assign(bid_size=1),
    "row 2, column open: 'nan' is not a finite": FRAME.replace(999.5, np.nan),
    "row 1, column volume: 'True' is not a finite": FRAME.assign(volume=True),
    "row 3, column time: '' cannot be read": FRAME.set_axis([*FRAME.index[:2], pd.NaT]),
    "row 1, column low": FRAME.assign(low=b"\xff"),
    "damaged or cut short": FRAME.to_parquet()[:-20],
    "no bars": HEADER,
    "it is empty": "",
    "it starts with 'PK": b"PK\x03\x04\xff\x00",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_an_unusable_file_is_refused_with_its_cause(read, cause):
    with pytest.raises(InputError, match=r"bars\.dat: ") as caught:
        read(REFUSED[cause])
    assert cause in str(caught.value)
    assert str(caught.value).isprintable()


def test_a_path_must_be_a_local_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="folder"):
        read_bars(tmp_path)
    with pytest.raises(InputError, match="No such file"):
        read_bars(Path("example://bars.csv"))


@pytest.mark.parametrize("content", [CLEAN, FRAME], ids=["CSV", "Parquet"])
def test_the_limit_on_bars_is_exact(read, monkeypatch, content):
    monkeypatch.setattr(formats, "MAX_BARS", 3)
    assert len(read(content)) == 3
    monkeypatch.setattr(formats, "MAX_BARS", 2)
    with pytest.raises(InputError, match="the limit is 2"):
        read(content)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (path := tmp_path / "sparse.csv").open("wb") as file:
        file.truncate(formats.MAX_BYTES + 1)
    with pytest.raises(InputError, match="the limit is 1,073,741,824"):
        read_bars(path)
