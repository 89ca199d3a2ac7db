"""Keep the machine from idle sleep, where the system allows. A closed lid still wins."""

import subprocess
import sys
from contextlib import suppress

_COMMANDS = {
    "darwin": ["caffeinate", "-i"],
    "linux": ["systemd-inhibit", "--what=idle", "--who=makeway", "--why=A job is running"],
}
_CONTINUOUS, _SYSTEM_REQUIRED = 0x80000000, 1


class Awake:
    """Use it from one thread, because Windows keeps the state for each."""

    def __init__(self) -> None:
        self._wanted = False
        self._holder: subprocess.Popen[bytes] | None = None

    def keep(self, wanted: bool) -> None:
        if wanted == self._wanted:
            return
        self._wanted = wanted
        if sys.platform == "win32":
            import ctypes

            state = ctypes.c_uint(_CONTINUOUS | _SYSTEM_REQUIRED * wanted)
            ctypes.windll.kernel32.SetThreadExecutionState(state)
        elif wanted and sys.platform in _COMMANDS:
            with suppress(OSError):
                # `cat` ends when its input closes, so it can't outlive this process.
                self._holder = subprocess.Popen(
                    [*_COMMANDS[sys.platform], "cat"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )
        elif self._holder:
            self._holder.communicate()
            self._holder = None
