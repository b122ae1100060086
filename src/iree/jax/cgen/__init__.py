"""Writes a program as a C library that needs no IREE runtime. docs/c.md is the manual.

IREE compiles the kernels to an object file, and leaves a schedule of when they run. `reading` turns
that into a `schedule` of C statements, `memory` plans its buffers, and `files` prints it into the
`templates`.
"""
