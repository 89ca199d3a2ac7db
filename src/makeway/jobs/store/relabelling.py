"""Give a stored job new examples, and open its rows again, in one transaction."""

import json

from makeway.errors import RequestError
from makeway.jobs.options import Example
from makeway.jobs.store.job import Job
from makeway.jobs.store.jobs import JobStore


def restart_with(store: JobStore, job: Job, examples: list[Example], taught: list[int]) -> Job:
    """Replace the job's examples, and start the job again.

    `job` must already have the options, notes, wording and embedder that suit the examples.

    The rows at the positions `taught`, and rows with the same text, keep their answers. If they ran
    again, they would get the user's values as examples, and those values would remain after the
    user took the corrections back.
    """
    number = job.number
    with store.database.transaction() as db:
        if store.get(job.id).run != job.run:
            raise RequestError("The job was started again meanwhile. Try once more.")
        db.execute(
            """UPDATE jobs SET options = :options, notes = :notes, wording = :wording,
            embedder = :embedder, embedder_name = :embedder_name, findings = '{}'
            WHERE number = :number""",
            job.columns(),
        )
        for table in ("examples", "spare_answers"):
            db.execute(f"DELETE FROM {table} WHERE job = ?", (number,))
        rows = ((number, *map(json.dumps, example)) for example in examples)
        db.executemany("INSERT INTO examples VALUES (?, ?, ?)", rows)
        db.execute(
            """INSERT OR REPLACE INTO earlier_answers
            SELECT job, position, content FROM answers WHERE job = ? AND NOT failed""",
            (number,),
        )
        db.execute(
            """DELETE FROM answers WHERE job = ?1 AND digest NOT IN (
                SELECT digest FROM rows
                WHERE job = ?1 AND position IN (SELECT value FROM json_each(?2))
            )""",
            (number, json.dumps(taught)),
        )
        store.begin_run(db, store.get(job.id), None)
    return store.get(job.id)
