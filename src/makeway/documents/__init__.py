"""Read PDF and Word files in a child process, within limits on time and memory.

A small file can ask its library for gigabytes or crash it, and PDFium isn't thread-safe. So only
`child` loads those libraries, through `pdf` and `word`. Other code calls `read`, which borrows a
`ReaderProcess` from a pool.
"""
