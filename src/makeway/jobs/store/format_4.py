"""Convert the jobs of store format 4, which kept all their settings in one `spec` of JSON."""

import json
import re
import sqlite3
from dataclasses import asdict
from typing import Any

from makeway.jobs.answer_form import wants_embedder
from makeway.jobs.options import stored_options, summary_of
from makeway.jobs.rows import Layout
from makeway.jobs.wording import Wording, todays_wording
from makeway.protocol import Json
from makeway.protocol.owners import KEY_HOLDER, SERVER_USER

_KEPT_COLUMNS = (
    *("number", "id", "name", "model", "model_name", "input", "target", "status", "times"),
    *("run", "total", "done", "failed", "skipped"),
)
_WORDED_OTHERWISE = re.compile(r'"format": "|"\$ref": "(?!#/(\$defs|definitions)/\w+")')


def convert_jobs(db: sqlite3.Connection) -> None:
    for old in db.execute("SELECT * FROM format_4_jobs").fetchall():
        spec, number = json.loads(old["spec"]), old["number"]
        is_api, notes = old["kind"] == "batch", spec.get("page", {})
        origin = "trial" if notes.pop("trial", False) else "page" if notes else "command"
        options = _api_options(spec) if is_api else _table_options(spec, notes)
        examples, layout = spec.get("examples") or [], {} if is_api else _layout(spec)
        rows = ((number, *map(json.dumps, example)) for example in examples)
        db.executemany("INSERT INTO examples VALUES (?, ?, ?)", rows)
        try:
            if wants_embedder(stored_options(options), Layout(**layout)):
                options["method"] = "model"  # The job goes on as it began.
            wording = todays_wording(stored_options(options), Layout(**layout))
            digest = wording.digest if _was_worded_as_today(spec, wording) else ""
        except Exception:  # A schema that can't be worded today must not keep the store shut.
            wording, digest = Wording([""] * options["votes"]), ""
        columns = {name: old[name] for name in _KEPT_COLUMNS} | {
            "origin": "api" if is_api else origin,
            "owner": KEY_HOLDER if is_api or notes else SERVER_USER,
            "options": json.dumps(options),
            "layout": json.dumps(layout),
            "wording": json.dumps(asdict(wording)),
            "notes": json.dumps({"errors": spec["errors"]} if "errors" in spec else notes),
            "projector": spec.get("projector"),
            "truncated_for": spec.get("truncated_for"),
        }
        db.execute(
            f"INSERT INTO jobs ({', '.join(columns)}) VALUES (:{', :'.join(columns)})", columns
        )
        db.execute(
            "INSERT INTO provenances VALUES (?, 0, 'model', ?, ?)", (number, old["model"], digest)
        )
        _convert_rows(db, old, spec, options.get("max_tokens") or 1024)


def _was_worded_as_today(spec: Json, today: Wording) -> bool:
    """Instruction 2 had today's words, but for labels, long enums, formats and odd references."""
    from makeway.structure.instruction import outline_of  # Slow to import.

    schema = _schema_of(spec["fields"]) if "fields" in spec else None
    if today != (Wording([outline_of(schema)]) if schema is not None else Wording()):
        return False
    needs_no_words = spec.get("template") is not None and today == Wording()
    has_other_words = _WORDED_OTHERWISE.search(json.dumps(spec.get("fields")))
    return needs_no_words or (spec.get("instruction") == 2 and not has_other_words)


def _schema_of(fields: Json) -> Any:
    return fields.get("response_format", {}).get("json_schema", {}).get("schema")


def _api_options(spec: Json) -> Json:
    names = ("input_file_id", "endpoint", "completion_window", "metadata", "output_lifetime")
    return {"kind": "api_batch"} | {name: spec[name] for name in names}


def _table_options(spec: Json, notes: Json) -> Json:
    fields, fresh = spec["fields"], spec.get("fresh", False)
    if spec.get("embed"):
        own = {"column": spec["template"][1:-1], "truncate": fields.get("truncate", False)}
        return {"kind": "embed", "fresh": fresh, "group": spec["group"], **own}
    meanings, image = spec.get("meanings", {}), spec.get("image")
    names_image = image is not None and not spec["from_documents"]
    checked = [field for field in notes.get("fields", ()) if field["truth"]]
    return {
        "kind": "batch",
        "fresh": fresh,
        "prompt": spec["template"],
        "schema": _schema_of(fields),
        "choices": {label: meanings.get(label, "") for label in fields.get("choice", ())} or None,
        "examples": summary_of(spec.get("examples") or []),
        "image": spec["columns"][image] if names_image else None,
        "votes": spec.get("votes", 1),
        "confidence": spec.get("confidence", False),
        "truth": [f"{field['name'].strip()}={field['truth']}" for field in checked] or None,
        **{name: spec.get(name) for name in ("system", "truncate", "column", "explode")},
        **{n: fields.get(n) for n in ("max_tokens", "temperature", "seed", "reasoning_effort")},
    }


def _layout(spec: Json) -> Json:
    return {
        "columns": spec["columns"],
        "image_column": spec.get("image"),
        "delimited": spec["from_csv"],
        "has_documents": spec.get("from_documents", False),
        "arrow_schema": spec.get("arrow_schema"),
        "has_random_lines": spec.get("has_random_lines", False),
        "has_logprobs": spec.get("has_logprobs", False),
    }


def _convert_rows(db: sqlite3.Connection, old: sqlite3.Row, spec: Json, max_tokens: int) -> None:
    """Spare answers had negative positions, images were a last cell, and errors had no code."""
    job = (old["number"],)
    spare = "FROM answers WHERE job = ? AND position < 0"
    db.execute(
        f"INSERT INTO spare_answers SELECT job, digest, content, 0 {spare} ORDER BY -position", job
    )
    db.execute(f"DELETE {spare}", job)
    if spec.get("image") is not None:
        db.execute(
            """UPDATE rows SET images = json_extract(content, '$[#-1]'),
            content = json_remove(content, '$[#-1]') WHERE job = ?""",
            job,
        )
    if old["failed"] and old["kind"] == "job":
        db.execute(
            """UPDATE answers SET content = json_set(content, '$.code', (
                SELECT CASE
                    WHEN error LIKE '%maximum context length%' THEN 'context_length_exceeded'
                    WHEN error NOT LIKE 'The answer was cut off after % tokens.' THEN NULL
                    WHEN CAST(substr(error, 30) AS INTEGER) >= ?2 THEN 'max_tokens_reached'
                    ELSE 'context_length_exceeded'
                END FROM (SELECT json_extract(content, '$.error') AS error)
            )) WHERE job = ?1 AND failed""",
            (*job, max_tokens),
        )
