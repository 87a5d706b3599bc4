"""Times work on the GPU's own clock. `stopwatch` times single runs, and `sampling` repeats them."""
