"""Compiles a project's kernels ahead of time into one file, the bundle.

Start with `build_project` in `project.py`, which runs stages 2 to 5. The stages, in order:

1. `config` reads `cukiln.toml`. It reports each mistake at its line.
2. `plan` decides which targets each module is compiled for.
3. `matrix` builds every combination of a module's defines for each of those targets.
4. `freshness` and `toolchains` record what the bundle was made from, for `cukiln build --check`.
5. `coverage` checks that the packed bundle runs on every machine of the fleet.
6. `exports` turns the same code into cubin, PTX, fatbin, C and Rust files, if they are asked for.
   `depfile` tells Make and Ninja when to build again.

`tuned` has what each stage does for a module that is built from winners.

The bundle's file format is in `cukiln.binary.kiln`, and `cukiln.loader` loads it.
"""
