"""Finds the installed compilers and chooses one."""
