"""Store jobs, their rows, answers and corrections, and uploaded files, in SQLite.

A result is committed together with its job's counts, so a kill or a power cut neither loses a
finished row nor counts it twice. Jobs copy what they reuse from each other, so deleting a job never
affects another job. Several processes can use the store at once. An older store is migrated when it
is opened, and a newer store is refused and left as it is.
"""
