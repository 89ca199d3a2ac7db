"""Run one model in this process, and offer it as a back end.

`local` loads the model and prepares prompts on the caller's thread. `loop` runs the engine's
thread, which has the scheduler of `makeway.core` plan each step, and a runner of `makeway.llama`
compute it. Only that thread changes the scheduler or runs steps, and other threads post messages to
it. Every request ends with exactly one `Done` event.
"""
