"""Durable bulk work.

A front fills a task's options, and calls `submit`. That stores the job with all its rows. A runner
then has the job's task make requests of each row, and commits every result to the store. Output
files and checks are made from the stored results alone.
"""
