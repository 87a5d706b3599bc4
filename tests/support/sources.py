"""A kernel that shows, in its PTX, the value that it was compiled with."""

import re

from support.toolkits import touch

PROBE = 'extern "C" __global__ void probe(int* out) { *out = VALUE; }\n'


def value_of(build):
    return int(re.search(r"(?:mov|st\.global)\.[bus]32\s+\S+, (\d+);", build.ptx)[1])


def tree(root, files):
    for name, text in files.items():
        touch(root / name, text)
    return root
