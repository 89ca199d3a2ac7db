"""The SQLite store of jobs, their rows, answers and corrections, and uploaded files."""
