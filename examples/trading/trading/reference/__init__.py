"""The rules of rules.md in NumPy, for the kernels to be tested against.

It shares no code with them. Arithmetic is in float64, except where the rules name a narrower type.
"""
