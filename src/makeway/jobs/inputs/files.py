"""Turn the options that the command and Python take, which may name files, into a job's options."""

from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path

from makeway.errors import OptionError, RequestError
from makeway.jobs.inputs.choices import read_choices
from makeway.jobs.inputs.examples import read_examples
from makeway.jobs.inputs.table import ExampleSource
from makeway.jobs.options import BatchOptions, Example, ExtractOptions
from makeway.jobs.tasks.generate import GenerateTask
from makeway.protocol import Json
from makeway.protocol.constraint import ConstraintFields, read_schema, unwrapped
from makeway.protocol.validation import validated
from makeway.tables.cells import Table
from makeway.tables.encoding import detect_encoding, lines_of

Say = Callable[[str], None]


def read_batch_options(given: Json, say: Say) -> tuple[BatchOptions, ExampleSource | None]:
    """Return the options of a `batch` job, and a source of its examples if it has any.

    Besides the options, `given` may have a `prompt_file`, and a list of labels as `choice`. The
    examples are read later, because they depend on the job's table.
    """
    values = {name: value for name, value in given.items() if value is not None}
    for names in (("prompt", "prompt_file"), ("schema", "choice", "choices")):
        if len(both := [name for name in names if name in values]) > 1:
            raise OptionError(f"Give {{{both[0]}}} or {{{both[1]}}}, not both.")
    if "prompt_file" in values:
        values["prompt"] = _read_prompt(Path(str(values.pop("prompt_file"))), say)
    _read_schema_into(values)
    of_choices: dict[str, str] = {}
    if isinstance(listed := values.get("choices"), str | PathLike | Table):
        values["choices"], of_choices, how = read_choices(
            listed if isinstance(listed, Table) else Path(listed)
        )
        say(how)
    choices = values.pop("choice", values.get("choices"))
    if isinstance(choices, dict):
        values["choices"] = {label: meaning or "" for label, meaning in choices.items()}
    elif choices is not None:
        values["choices"] = dict.fromkeys(
            validated(ConstraintFields, {"choice": choices}).choice or (), ""
        )
    examples = values.pop("examples", None)

    def source(task: GenerateTask) -> list[Example]:
        from_file = [] if examples is None else read_examples(examples, say, task)
        if task.needs_vision or not task.prompt:
            return from_file
        frame = task.prompt.frame
        return [*((text.join(frame), label) for text, label in of_choices.items()), *from_file]

    return validated(BatchOptions, values), source if of_choices or examples is not None else None


def read_extract_options(given: Json, say: Say) -> tuple[ExtractOptions, ExampleSource | None]:
    from makeway.jobs.inputs.quoted_examples import read_quoted_examples  # Slow to import.

    values = {name: value for name, value in given.items() if value is not None}
    _read_schema_into(values)
    examples = values.pop("examples", None)
    source = None if examples is None else partial(read_quoted_examples, examples, say)
    return validated(ExtractOptions, values), source


def _read_schema_into(values: Json) -> None:
    if isinstance(schema := values.get("schema"), str | PathLike):
        values["schema"] = read_schema(Path(schema))
    elif isinstance(schema, dict):
        values["schema"] = unwrapped(schema)


def _read_prompt(file: Path, say: Say) -> str:
    if not file.is_file():
        raise RequestError(f"The prompt file {file} does not exist.")
    encoding = detect_encoding(file)
    if not encoding.startswith("utf"):
        say(f"Assumed: the encoding {encoding} for {file}. To be sure, save it as UTF-8.")
    return "".join(lines_of(file, encoding)).removesuffix("\n")
