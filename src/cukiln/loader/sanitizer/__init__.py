"""Runs a launch through its kernel's twin, which `compiler.sanitizer` makes, and reports on it.

`launches` takes each launch from the runtime. `arguments` finds the bounds of its pointers, and
`twins` loads the twin and runs it. `messages` words a fault, and whatever went unchecked.
"""
