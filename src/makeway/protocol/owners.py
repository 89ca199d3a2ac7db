"""Name the owners of requests, jobs and files. Nothing that is stored or cached crosses owners."""

SERVER_USER = "server's user"
KEY_HOLDER = "key"
"""Everyone who has the server's key, whatever that key is."""
ANONYMOUS = "anonymous"
"""Every client that has no key and can't be identified."""


def local_user(user_id: int) -> str:
    return f"user {user_id}"


def salt_of(owner: str) -> str:
    """The server's user has no salt, and so shares a disk cache with their own Python engines."""
    return "" if owner == SERVER_USER else owner
