"""Read the files in which Linux tells a process its limits. Elsewhere they read as empty."""

from pathlib import Path, PurePosixPath

ROOT = Path("/")


def read(path: Path | str) -> str:
    try:
        return (ROOT / path).read_text()
    except OSError:
        return ""


def numbers(*paths: Path) -> list[int]:
    """Return the numbers in these files, without "max" and -1, which stand for no limit."""
    return [int(word) for path in paths for word in read(path).split() if word.isdigit()]


def cgroups(controller: str) -> list[Path]:
    """Return the folders of this process's cgroups, of either version, and of their ancestors.

    The limits of an ancestor bind this process too.
    """
    mount = ROOT / "sys/fs/cgroup"
    folders = [mount, mount / controller]
    for line in read("proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = PurePosixPath(name.lstrip("/"))
            base = mount / controller if controllers else mount
            folders += [base / part for part in (group, *group.parents)]
    return folders
