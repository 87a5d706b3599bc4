"""Times kernels, and searches for their fastest configuration.

`timing` serves `bench`. For `tune`, follow a call of the `TunedKernel` in `kernel`:

1. `calls` reduces the arguments to what a rule sees of them, and `rules` makes a key of that.
2. `tuner` asks `records` for the key's winner, in the cache and the shared tiers.
3. If there is none, `contest` searches. `search` proposes configurations of the `family`,
   `entrants` builds them, and `sandbox` checks and times them in a process of their own.
4. `results` holds what became of each, and `tables` and `plot` show that.

To ship, `export` writes the winners to a file, with the rules as `tracing` has written them out.
`shipped` runs a bundle's winners. The file's format is in `cukiln.winners`.
"""
