"""Says why something is slow or broken. Each analysis returns a value, and prints nothing."""
