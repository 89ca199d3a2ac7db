"""Label rows with a classifier over their embeddings, and with the model where that helps.

`task` has the stages. `makeway.learn` has the arithmetic, which needs no model and no store.
"""
