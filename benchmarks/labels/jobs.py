"""Run labelling jobs through the `makeway` command, on a server in a temporary MAKEWAY_HOME."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import environ
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from benchmarks.labels.sets import Rows
from makeway.models.names import ModelName
from makeway.models.resolve import resolve

PROMPT = "Classify this message: {text}"
_LONGEST_JOB = 3 * 3600


class Outcome(NamedTuple):
    rows: Rows
    seconds: float
    report: dict[str, Any]

    @property
    def accuracy(self) -> float:
        """Return the share of right answers, leaving out the rows that were given as examples."""
        answered = [row for row in self.rows if row.get("output_by") != "user"]
        return mean(_same(row["output"], row["truth"]) for row in answered)


def _same(answer: Any, truth: Any) -> bool:
    if isinstance(truth, list):
        return set(answer or ()) == set(truth)
    return {True: "yes", False: "no"}.get(answer, answer) == truth


@dataclass(frozen=True)
class Labeller:
    python: Path
    folder: Path
    model: Path

    def started(self, *arguments: object) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [self.python, "-P", "-m", "makeway", *map(str, arguments)],
            env=environ | {"MAKEWAY_HOME": str(self.folder)},
            stderr=subprocess.PIPE,
        )

    def command(self, *arguments: object) -> None:
        with self.started(*arguments) as process:
            try:
                _, said = process.communicate(timeout=_LONGEST_JOB)
            finally:
                process.kill()
        if process.returncode:
            raise RuntimeError(said.decode(errors="replace"))

    def label(
        self,
        rows: Rows,
        form: Any,
        *flags: object,
        examples: Rows | None = None,
        prompt: str = PROMPT,
    ) -> Outcome:
        """Run and time `makeway batch`. `form` is a list of choices or a schema."""
        output, report = self.folder / "out.jsonl", self.folder / "report.json"
        (form_file := self.folder / "form.json").write_text(json.dumps(form))
        flags += ("--choices" if isinstance(form, list) else "--schema", form_file)
        if examples:
            solved = [{"text": row["text"], "output": row["truth"]} for row in examples]
            flags += ("--examples", self.saved("examples", solved))
        source, begun = self.saved("rows", rows), time.perf_counter()
        self.command(
            *("batch", source, "--prompt", prompt, "-m", self.model, *flags),
            *("-o", output, "--report", report, "--overwrite"),
        )
        seconds, lines = time.perf_counter() - begun, output.read_bytes().splitlines()
        return Outcome(list(map(json.loads, lines)), seconds, json.loads(report.read_bytes()))

    def saved(self, name: str, rows: Rows) -> Path:
        (path := self.folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return path


@contextmanager
def labeller(model: str, python: Path = Path(sys.executable)) -> Iterator[Labeller]:
    """Yield a labeller whose chat model is loaded and warm, so that no timing includes a start."""
    with tempfile.TemporaryDirectory() as folder:
        home = Labeller(python, Path(folder), resolve(ModelName.parse(model)))
        try:
            home.label([{"text": "Warm up."}], ["a", "b"])
            yield home
        finally:
            home.command("stop")
