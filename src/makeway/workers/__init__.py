"""Run models in other processes, and share the cores and the memory among those models.

A `Worker` runs one model's engine, and a `WorkerClient` calls it from the server. A crash in
llama.cpp ends only the worker: every open request gets an error, and the `Supervisor` starts a new
process. The `ModelPool` loads and unloads models as memory allows, and the `TimeSlicer` lets only
one model compute at a time. The server's process never loads llama.cpp.
"""
