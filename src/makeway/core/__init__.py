"""Schedule one model's requests, and convert the model's logits into their output.

The scheduler decides which tokens each step (one forward pass) computes, and which sequences hold
cells of the KV pool. It hands a `Plan` to a runner, and takes an `Outcome` back. Chats, the
requests of the interactive lane, come before batch requests. This package does no I/O, reads no
clock and never calls llama.cpp. Start reading at `scheduler`, `plan` and `generation`.

These invariants hold whenever a plan is made:

- A sequence's gap is its tokens that are known but not yet computed. Steps close the gap.
- Drafts live within one step. A draft becomes a known token only if the sampler then chooses it.
- The pool has room for the gap of every sequence in it, so a step never runs out of cells.
- Room is taken only from the prefix cache and from sequences of lower rank. Chats outrank batch
  requests, and older requests outrank newer ones. So the oldest request always advances, and every
  request ends.
- An output processor sees each position once, however often its sequence is paused.
"""
