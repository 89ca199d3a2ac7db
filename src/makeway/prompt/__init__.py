"""From a request to its tokens. This runs on the caller's thread, never in the engine's loop."""
