"""Rewrites a kernel's PTX into its *twin*, which checks each memory access before making it.

The twin never changes a pointer's value, so the kernel may do anything with one. Instead it tracks
each pointer's *origin*: the argument or variable that the pointer was computed from.

1. `syntax` parses the PTX, `reach` finds the kernel's part of it, and `accesses` says what each
   instruction reads and writes.
2. `flows` says how origins pass from one register to another, and `provenance` follows that to find
   each address's origin. Most have just one. Where it depends on the run, `tags` writes code that
   carries the origin in a second register. `sites` lists each access with its origins, after
   `narrowing` it to the bytes that are meant.
3. `checks` writes the checks, for one of the `stretches` of code at a time. `extents` writes the
   part that finds their bounds, and `blocks` says where a check must leave the code straight.
4. `twin` puts the pieces together, with `report.ptx`, which records a fault.

`tables` has the layout of what the twin and the host tell each other.
"""
