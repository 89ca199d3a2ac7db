"""Define what each kind of job asks about a row, and what it makes of the answers.

`choose` picks the task for a job's options, and `base` has the interface that the runner calls. A
task may first run *stages* (see `preparation`), such as embedding examples. It then turns each row
into an `Attempt`: some requests, and a function that makes a result or a further attempt of their
answers. A task is rebuilt from the stored job, so it must be able to start over after a kill. A
row's digest must never change, because stored answers are found by that digest.
"""
