"""Read the files that people have, and write ones that they can open. Rows stream through."""
