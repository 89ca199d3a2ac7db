"""Open a model on any back end, and implement the back ends for vLLM and Ray.

`factory.open_backend` returns a loaded `Backend`. All back ends have that interface and emit the
same events, so callers need not know where a model runs. vLLM and Ray are optional, and the code
for each is imported only when that back end is chosen.
"""
