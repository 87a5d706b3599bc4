"""Writes a CUDA 12 build of the example into a folder, to carry to a GPU that has only CUDA 13.

python scripts/cu12_entry.py FOLDER sm_90       # here
CU12_ENTRY=FOLDER scripts/on_gpu.sh             # there
"""

import os
import sys
import tempfile
from pathlib import Path

import cukiln
from cukiln.cache.store import Store

folder, target = Path(sys.argv[1]), sys.argv[2]
source = Path(__file__).parents[1] / "examples/smooth.cu"
with tempfile.TemporaryDirectory() as cache:
    os.environ["CUKILN_CACHE_DIR"] = cache
    print(cukiln.compile(source, target, defines={"BLOCK": 256, "RADIUS": 1}, toolkit="12").reason)
    (entry,) = Path(cache).glob("v1/entries/*/*")
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in Store(cache).read("entries", entry.name).items():
        (folder / name).write_bytes(data)
