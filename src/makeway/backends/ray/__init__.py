"""A model on several machines. Ray Serve places, watches and restarts its replicas."""
