"""One model in this process, and the thread that runs its steps."""
