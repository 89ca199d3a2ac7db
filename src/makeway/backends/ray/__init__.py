"""Run replicas of a model on several machines.

Ray Serve places, watches and restarts the replicas, and each replica runs a whole engine. The
server's `Router` chooses the replica for each request, so that requests with a common prefix share
a prefix cache. All replicas must hold the same model file.
"""
