"""The configurations that a tuner may try, and the order in which it tries them."""
