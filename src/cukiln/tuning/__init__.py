"""Times kernels, and searches for their fastest configuration.

`timing` serves `bench`. `tune` checks its space with `configurations`, reads the `source`, and
builds an `example` to learn the kernel's parameters. Then follow a call of its `kernel`:

1. `calls` reduces the arguments to what a rule sees of them, and `rules` makes a key of that.
2. `tuner` asks `records` for the key's winner, in the cache and the shared tiers.
3. If there is none, `scheduler` searches. `search` proposes configurations, `candidates` builds
   them, and `evaluator` checks and times them in the `sandbox`, which is a process of its own.
4. `finals` picks the winner, and `failures` words what went wrong.
5. `results` holds the `trials`, one for each candidate, and `report` and `plot` show that.

To ship, `export` writes the winners to a file, with the rules as `tracing` has written them out.
`shipped` runs a bundle's winners. The file's format is in `cukiln.winners`.
"""
