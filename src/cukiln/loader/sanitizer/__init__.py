"""Runs a launch through its kernel's twin, which `compiler.sanitizer` makes, and reports on it.

`launches` takes each launch from the runtime, and `twins` runs the twin, which is made from the
module's `source`. `faults` words what the twin found, and `notices` what it could not check.
`replay` keeps a result exact where the twin might not.
"""
