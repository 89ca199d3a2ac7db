"""Name the owners of requests, jobs and files. Nothing that is stored or cached crosses owners."""

SERVER_USER = "server's user"
KEY_HOLDER = "key"
"""The one owner that all clients with the server's API key share, even if the key changes."""
ANONYMOUS = "anonymous"
"""The one owner that all clients share which have no key and can't be identified."""


def local_user(user_id: int) -> str:
    return f"user {user_id}"


def salt_of(owner: str) -> str:
    """Return the owner's cache salt.

    The server's user has no salt, and so shares a disk cache with the engines that they run in
    Python.
    """
    return "" if owner == SERVER_USER else owner
