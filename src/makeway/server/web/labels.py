"""Give the form a field's labels, with descriptions and examples, from a file or from themes."""

from makeway.jobs.inputs.choices import read_choices
from makeway.jobs.output import ThemesOutput
from makeway.jobs.store.answers import Answers
from makeway.jobs.store.job import Job
from makeway.jobs.store.jobs import JobStore
from makeway.jobs.tasks.shown_examples import varied_first
from makeway.protocol import Json
from makeway.server.web.form import MOST_LISTED_EXAMPLES
from makeway.server.web.uploads import UploadedFile, Uploads
from makeway.tables.cells import as_text


def labels_in_file(uploads: Uploads, file: UploadedFile) -> Json:
    with uploads.reading(file.upload, file.name) as path:
        described, examples, how = read_choices(path)
        return _for_form(described, examples) | {"how": how.replace(str(path), file.name)}


def labels_of_themes(store: JobStore, job: Job) -> Json:
    described, examples = dict[str, str](), dict[str, str]()
    for label, description, _, texts in ThemesOutput().themes(Answers(store, job)):
        assert isinstance(texts, list)
        described[as_text(label)] = as_text(description)
        examples |= dict.fromkeys(texts, as_text(label))
    return _for_form(described, examples)


def _for_form(described: dict[str, str], examples: dict[str, str]) -> Json:
    pairs = list(examples.items())
    kept = sorted(list(varied_first(examples.values()))[:MOST_LISTED_EXAMPLES])
    return {"labels": list(described.items()), "examples": [pairs[index] for index in kept]}
