"""The file of a tuned kernel's winners, which `TunedKernel.save` writes and a bundle is built from.

`file` has its format, `expressions` runs the rules that it holds as text, and `sources` tells
whether it is older than the kernel's source.
"""
