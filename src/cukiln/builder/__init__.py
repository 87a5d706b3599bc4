"""Request to code: the one place where cache and compiler meet."""
