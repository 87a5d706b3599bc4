"""Turns a job into a build with NVRTC or nvcc. Knows nothing of the cache."""
