"""The trading example's order-book reader: nine files at a time against one at a time.

The files are invented. Each has a trading day of messages, of which each changes one size, and now
and then the price. Reading includes the imbalance kernel.
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "examples/trading"))

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import databento_dbn as dbn
import numpy as np
import zstandard
from trading.books.imbalance import imbalance
from trading.books.levels import books_of
from trading.books.reader import read_books
from trading.reference import books as reference

from benchmarks.harness import SCRATCH, interleave, limit, report

FILES, MESSAGES = 9, 1_000_000
SECOND, TICK, OPENING = 10**9, 10**7, 1_704_205_800
DAY, HOURS_OPEN = 86_400, 6.5
PEAK_MEMORY = """
import sys
from pathlib import Path
sys.path.append(sys.argv[1])
from trading.books.imbalance import imbalance
from trading.books.reader import read_books
read_books([Path(sys.argv[2])], imbalance=imbalance)
print(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])"""


def messages_of(day, count):
    random, messages = np.random.default_rng(day), np.zeros(count, dbn.MBP10Msg._dtypes)
    messages["length"], messages["rtype"] = messages.itemsize // 4, dbn.RType.MBP_10.value
    offsets = np.sort(random.integers(int(HOURS_OPEN * 3600) * SECOND, size=count))
    messages["ts_recv"] = (OPENING + day * DAY) * SECOND + offsets
    messages["ts_event"] = messages["ts_recv"] - random.integers(10**5, size=count, dtype=np.uint64)
    messages["sequence"], messages["size"] = np.arange(count), random.integers(1, 500, count)
    messages["action"] = random.choice([b"A", b"C", b"T"], count, p=[0.48, 0.47, 0.05])
    messages["side"] = random.choice([b"A", b"B"], count)

    books, changed = books_of(messages), random.integers(20, size=count)
    bids = 20_000 + np.cumsum(random.choice([-1, 0, 1], count, p=[0.01, 0.98, 0.01]))[:, None]
    books["bid_price"], books["ask_price"] = TICK * (bids - range(10)), TICK * (bids + range(1, 11))
    for slot in range(20):
        sizes = random.integers(1, 2000, count + 1)[np.cumsum(changed == slot)]
        books[("bid_size", "ask_size")[slot % 2]][:, slot // 2] = sizes
    return messages


def write_day(folders, day, count=MESSAGES):
    kinds = dbn.SType.RAW_SYMBOL, dbn.SType.INSTRUMENT_ID, dbn.Schema.MBP_10
    data = dbn.Metadata("XNAS.ITCH", 0, *kinds).encode() + messages_of(day, count).tobytes()
    for suffix, folder in folders.items():
        folder.mkdir(exist_ok=True)
        contents = zstandard.compress(data) if suffix.endswith(".zst") else data
        (folder / f"{day}{suffix}").write_bytes(contents)


def time_folder(suffix, folder):
    read = partial(read_books, [folder], imbalance=imbalance)
    times = interleave({"together": read, "one at a time": partial(read, threads=1)}, 5)
    size = sum(file.stat().st_size for file in folder.iterdir())
    title = f"{FILES} {suffix} files of {MESSAGES:,} messages, {size / 1e6:,.0f} MB in all"
    medians = report(title, times, "s", 1)
    limit("5 times as fast together", medians["one at a time"] >= 5 * medians["together"])


def peak_megabytes(file):
    example = Path(reference.__file__).parents[2]
    return int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, example, file])) / 1000


if __name__ == "__main__":
    print(f"{len(os.sched_getaffinity(0))} cores")
    folders = {suffix: SCRATCH / f"books{suffix}" for suffix in (".dbn.zst", ".dbn")}
    with ThreadPoolExecutor() as pool:
        large = pool.submit(write_day, {".dbn.zst": SCRATCH}, FILES, 5 * MESSAGES)
        list(pool.map(partial(write_day, folders), range(FILES)))
        large.result()
    os.sync()  # or writing them back would compete with the first rounds
    for suffix, folder in folders.items():
        time_folder(suffix, folder)

    columns = [
        read_books([folders[".dbn"]], imbalance=function).columns()
        for function in (imbalance, reference.imbalance)
    ]
    limit(f"the kernel's {len(columns[0][0]):,} bars equal NumPy's", np.array_equal(*columns))
    files = folders[".dbn.zst"] / "0.dbn.zst", SCRATCH / f"{FILES}.dbn.zst"
    with ThreadPoolExecutor() as pool:
        one, five = pool.map(peak_megabytes, files)
    print(f"\nPeak memory: {one:,.0f} MB for one file, and {five:,.0f} MB for one 5 times as large")
