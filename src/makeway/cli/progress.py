"""Show how far a job is: as a bar on a terminal, and as a line now and then in a log."""

import time
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress

from makeway.cli.output import say

_RATE_SECONDS = 120
_LOG_SECONDS = 10


class JobProgress(Progress):
    def __init__(self, finished: int, total: int) -> None:
        console = Console(stderr=True)
        super().__init__(
            BarColumn(24),
            "{task.description}",
            console=console,
            auto_refresh=False,
            speed_estimate_period=_RATE_SECONDS,
            disable=not console.is_interactive,
        )
        self.add_task("", total=total, completed=finished)
        self._logged = time.monotonic()

    def show(self, finished: int, failed: int, stage: str | None) -> None:
        (task,) = self.tasks
        self.update(task.id, completed=finished)
        line = f"{finished:,}/{task.total:,} rows" + (f", {failed:,} failed" if failed else "")
        if stage:
            line += f", {stage}"
        elif task.speed:
            line += f", {task.speed:.2f} rows/s, {timedelta(seconds=task.time_remaining or 0)} left"
        self.update(task.id, description=line, refresh=True)
        if self.disable and (task.finished or time.monotonic() - self._logged > _LOG_SECONDS):
            self._logged = time.monotonic()
            say(line)
