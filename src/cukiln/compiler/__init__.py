"""Compiles CUDA C++ to a cubin with NVRTC or nvcc. It never reads or writes the cache.

Start reading at `pipeline.py`, which takes one job through a compiler. The stages, in order:

1. `sources` checks what the user asked to compile, and finds the headers that it can include.
2. `jobs` freezes those files into a `CompileJob`, and lays them out for a compiler to read.
3. `backends` runs NVRTC or nvcc on the job, behind one interface.
4. `signatures` finds the C++ types of the kernels and variables in the cubin.
5. `messages` turns the compiler's log into diagnostics, with causes and fixes.
6. `build` is the result, and its form as a cache entry. `contents` lists it for a notebook.

Beside the stages, `processes` runs NVIDIA's libraries and programs in child processes, and
`assembly` works on code that is compiled already: it assembles PTX, links and disassembles.
`deadline` stops a compile that takes too long, `scratch` makes its temporary folders, and `budgets`
checks a build against the user's limits on registers, spills and stack. The folder `include` holds
the stand-in headers.
"""
