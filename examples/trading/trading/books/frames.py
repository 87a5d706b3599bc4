"""Finds out whether a zstd file is whole. Databento's reader would stop quietly at a cut."""

import os
from pathlib import Path
from typing import BinaryIO

import zstandard

_LONGEST_HEADER = 18
_SKIPPABLE = b"\x2a\x4d\x18"  # the end of the magic number of a frame that states its own size


def has_whole_frames(path: Path) -> bool:
    """Follows the headers of the frames and their blocks (RFC 8878), and decompresses nothing."""
    with path.open("rb", buffering=2**20) as file:
        size = os.fstat(file.fileno()).st_size
        while (start := file.tell()) < size:
            header = file.read(_LONGEST_HEADER)
            if header[1:4] == _SKIPPABLE:
                file.seek(start + 8 + int.from_bytes(header[4:8], "little"))
                continue
            has_checksum = zstandard.get_frame_parameters(header).has_checksum
            file.seek(start + zstandard.frame_header_size(header))
            if not _skip_blocks(file):
                return False
            file.seek(4 * has_checksum, os.SEEK_CUR)
        return start == size


def _skip_blocks(file: BinaryIO) -> bool:
    """Says whether it came to a frame's last block.

    It never calls `tell`, whose system call would make the reading threads queue for Python's lock.
    """
    while len(header := file.read(3)) == 3:
        block = int.from_bytes(header, "little")
        is_last, is_run = block & 1, block >> 1 & 3 == 1
        file.seek(1 if is_run else block >> 3, os.SEEK_CUR)
        if is_last:
            return True
    return False
