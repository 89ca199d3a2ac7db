"""The scheduler and all that it needs. No I/O, no clock and no llama.cpp.

These hold whenever a plan is made:

- A sequence has tokens known and tokens computed, and a step closes that gap.
- Drafts live within one step. Only those that the sampler then chose become known tokens.
- The pool has room for the gap of every sequence in it, so a step never runs out of cells.
- Room is taken only from the cache and from work of lower rank, so the oldest request always
  advances, and every request ends.
- An output processor sees each position once, however often its sequence is paused.
"""
