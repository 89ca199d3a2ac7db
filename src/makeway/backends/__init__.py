"""The back ends that run a model outside this machine's engine, and the factory for all."""
