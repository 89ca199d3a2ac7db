"""Read PDF, Word, HTML and mail files in a child process, within limits on time and memory.

A small file can ask its library for gigabytes or crash it, and PDFium isn't thread-safe. So only
`child` loads those libraries. Other code calls `read`, which borrows a `ReaderProcess` from a pool.
"""

NOT_READ = "Attachment, not read: "
"""In a mail's text, these words begin the line that names an attachment without readable text."""
