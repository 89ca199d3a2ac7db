"""Gather a new job's examples: those of an earlier job, those of a file, and those in the form."""

from makeway.errors import RequestError
from makeway.jobs.inputs.examples import answer_text, read_examples
from makeway.jobs.options import ChatOptions, Example
from makeway.jobs.store.job import Job
from makeway.jobs.store.jobs import JobStore
from makeway.jobs.tasks.base import ChatTask
from makeway.jobs.tasks.choose import table_task_of
from makeway.jobs.tasks.generate import GenerateTask
from makeway.protocol import Json
from makeway.server.web.form import Form, FormExample
from makeway.server.web.renames import Renames
from makeway.server.web.uploads import Uploads
from makeway.tables.template import RowTemplate


class FormExamples:
    def __init__(self, form: Form, renames: Renames, store: JobStore, earlier: Job | None) -> None:
        """Apply the renames to the examples. An example is dropped if one of its labels was."""
        self._form, self._renames = form, renames
        self.remarks: list[str] = []
        """The sentences that say what was assumed or left out in reading the file of examples."""
        self._earlier = table_task_of(earlier) if earlier else None
        stored = store.examples(earlier)[: form.carried_examples] if earlier else []
        self._quoting = stored if earlier and earlier.options.kind == "extract" else []
        self._carried: list[tuple[str, Json]] = []
        for asked, answer in stored if isinstance(self._earlier, GenerateTask) else ():
            assert self._earlier
            if values := self._moved(self._earlier.form.values_of_example(answer)):
                self._carried.append((asked, values))
        moved = ((example, self._moved(example.answer)) for example in form.examples)
        self.listed = [
            example.model_copy(update={"answer": answer}) for example, answer in moved if answer
        ]
        """The examples that the form lists, with the form's names for fields and labels."""

    def _moved(self, answer: Json) -> Json | None:
        kept = [name for name in answer if self._renames.field_for(name)]
        pairs = [self._renames.moved(name, answer[name]) for name in kept]
        return None if None in pairs else dict(filter(None, pairs))

    def read(self, uploads: Uploads, task: ChatTask[ChatOptions]) -> list[Example]:
        if not isinstance(task, GenerateTask):
            same = self._earlier and self._earlier.form.schema == task.form.schema
            if self._carried or self.listed or (self._quoting and not same):
                raise RequestError("The examples are for other fields than these. Remove them.")
            return [*self._quoting, *self._of_file(uploads, task)]
        if self._quoting:
            raise RequestError("The earlier job's examples are for an extraction. Remove them.")
        listed = [self._example(each, n, task) for n, each in enumerate(self.listed, 1)]
        return [*self._of_earlier_job(task), *self._of_file(uploads, task), *listed]

    def _of_earlier_job(self, task: GenerateTask) -> list[Example]:
        """Return the earlier job's examples, in the new prompt's words if the columns match."""
        old = self._earlier.prompt if self._earlier else None
        new = task.prompt
        examples = []
        answers: dict[str, str] = {}
        for asked, values in self._carried:
            try:
                if (key := repr(values)) not in answers:
                    answers[key] = answer_text(task.form, values)
            except RequestError as error:
                message = f"The earlier job's examples don't fit the form. Remove them. {error}"
                raise RequestError(message) from None
            can_reword = old and new and old.used == new.used
            text = old.within_frame(asked).join(new.frame) if old and new and can_reword else asked
            examples.append((text, answers[key]))
        return examples

    def _of_file(self, uploads: Uploads, task: ChatTask[ChatOptions]) -> list[Example]:
        if not (file := self._form.example_file):
            return []
        from makeway.jobs.inputs.quoted_examples import read_quoted_examples  # Slow to import.
        from makeway.jobs.tasks.extracting.task import ExtractTask

        with uploads.reading(file.upload, file.name, param="example_file") as path:
            if isinstance(task, ExtractTask):
                return read_quoted_examples(path, self.remarks.append, task)
            assert isinstance(task, GenerateTask)
            return read_examples(path, self.remarks.append, task)

    def _example(self, example: FormExample, number: int, task: GenerateTask) -> Example:
        assert task.prompt
        try:
            if missing := [name for name in task.form.names if name not in example.answer]:
                raise RequestError(f"It has no answer for {missing[0]!r}.")
            answer = answer_text(
                task.form, {name: example.answer[name] for name in task.form.names}
            )
            if example.text is not None:
                return example.text.join(task.prompt.frame), answer
            prompt = RowTemplate(self._form.prompt, list(example.cells))
        except RequestError as error:
            raise RequestError(
                f"Example {number} doesn't fit the form. Remove it. {error}"
            ) from None
        return prompt.fill(list(example.cells.values())), answer
