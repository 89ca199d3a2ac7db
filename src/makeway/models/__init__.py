"""Turn a model's name into a GGUF file on this machine, and fit that model to the machine."""
