"""The task that labels rows with a classifier over their embeddings, with the model's help."""
