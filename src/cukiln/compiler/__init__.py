"""Turns a job into a build with NVRTC. Knows nothing of the cache."""
