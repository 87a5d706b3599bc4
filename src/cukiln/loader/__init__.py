"""Turns compiled code into modules on a GPU.

- For `jit`: `builds` loads what the builder makes, and `tiers` starts on a quick build.
- For `load`: `selection` picks a module out of a file, and `images` loads its best entry.
- Both end in `module`, which has the public `Module` and finds its kernels by name.
- While `sanitize` is on, `sanitizer` runs each launch through a checked twin of its kernel.
"""
