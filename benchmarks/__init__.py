"""Benchmarks. Run one from the repository's root, as `python -m benchmarks.launch`."""

from benchmarks import harness as harness
