"""Whether code can run on a machine: pure, and the only home of the load rules."""
