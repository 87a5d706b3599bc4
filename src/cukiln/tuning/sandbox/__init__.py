"""Runs candidates in another process, on copies of a call's arrays.

A fault ends a CUDA context, and only the end of a process stops a kernel. So a candidate never runs
in the user's process. `process` starts the `worker`, and replaces it when a candidate has ended it.
`launches` and `memory` describe a launch and its arrays without the user's addresses. `outputs`
says what a right result is, and `compare.cu` checks that on the GPU. `messages` is what is sent.
"""
