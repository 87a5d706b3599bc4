"""Lets NVRTC compile a file that was written for nvcc, by setting its host code aside.

Start at `route`, which tries the source `plain` or else has `aside` make a job without host code.
`branches` and `splitter` read a file, and `program` joins the files. `selection` decides what
device code needs, and `launches` which kernel templates the host code uses. `rewriting`,
`includes` and `conditions` make the new text. `blame` reads a failure.

One rule holds throughout: a mistake here must fail the compile, and never change a kernel. So a
name is set aside with all its declarations or not at all, and what is not understood stays.
"""
