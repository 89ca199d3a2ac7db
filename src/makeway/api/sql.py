"""Provide `register`, which gives a DuckDB connection functions that ask a model about each row.

DuckDB hands a function some 2,000 rows at a time. Each such part runs as a job, so it uses the
batch lane, and a row that any job has asked before is not asked again.
"""

import json
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial, wraps
from typing import Any

from makeway.api.options import ModelArgument, say
from makeway.client.jobs import Display, RemoteJob
from makeway.client.shared_server import connect_for_job
from makeway.errors import MakewayError, RequestError
from makeway.jobs.inputs.files import read_batch_options
from makeway.jobs.inputs.table import TableInput
from makeway.jobs.options import EmbedOptions, TableJobOptions
from makeway.protocol import Json
from makeway.tables.assumptions import Assumptions
from makeway.tables.cells import Table
from makeway.tables.extras import require_extra


def register(
    connection: Any,
    model: ModelArgument = None,
    *,
    embedder: ModelArgument = None,
    server: str | None = None,
) -> None:
    """Add SQL functions that ask a model to a DuckDB connection, or replace the earlier ones.

        llm(prompt)                  The answer, as text.
        llm_choose(prompt, choices)  One of a list of strings.
        llm_json(prompt, schema)     JSON text that fits a JSON schema, which is given as text.
        llm_embed(text)              The text's embedding, as FLOAT[].

    A NULL argument gives NULL, and a row that fails ends the query with an error. The rows run as
    jobs, so a row that was answered before is not asked again.

    `model` is the chat model, and `embedder` is the model of `llm_embed`. Both run on the shared
    server, or on the server at the URL `server`. This needs the extra makeway[parquet].
    """
    require_extra(".parquet", "The SQL functions")
    import pyarrow as pa

    jobs = _Jobs(model, embedder, server)
    functions: dict[str, tuple[Callable[..., list[Any]], list[str], str, Any]] = {
        "llm": (jobs.answer, ["VARCHAR"], "VARCHAR", pa.string()),
        "llm_choose": (jobs.choose, ["VARCHAR", "VARCHAR[]"], "VARCHAR", pa.string()),
        "llm_json": (jobs.fill_schema, ["VARCHAR", "VARCHAR"], "VARCHAR", pa.string()),
        "llm_embed": (jobs.embed, ["VARCHAR"], "FLOAT[]", pa.list_(pa.float32())),
    }
    known = connection.execute("SELECT DISTINCT function_name FROM duckdb_functions()").fetchall()
    for name, (function, parameters, result, arrow_type) in functions.items():
        if (name,) in known:
            try:
                connection.remove_function(name)
            except Exception:  # Naming DuckDB's error class would mean importing DuckDB.
                message = f"This database has {name} already, from another connection or a macro."
                raise RequestError(message) from None
        connection.create_function(
            name,
            _on_arrow(function, arrow_type),
            list(map(connection.type, parameters)),
            connection.type(result),
            type="arrow",
            null_handling="special",
        )


def _on_arrow(function: Callable[..., list[Any]], arrow_type: Any) -> Callable[..., Any]:
    """Wrap a function of Python lists as a function of Arrow columns, for DuckDB."""
    import pyarrow as pa

    @wraps(function)  # DuckDB counts the function's parameters.
    def vectorized(*columns: Any) -> Any:
        return pa.array(function(*(column.to_pylist() for column in columns)), arrow_type)

    return vectorized


class _Jobs:
    def __init__(self, model: ModelArgument, embedder: ModelArgument, server: str | None) -> None:
        self._model, self._embedder, self._server = model, embedder, server
        self._one_at_a_time = threading.Lock()
        """DuckDB's threads run one job at a time, so a later part reuses earlier answers."""

    def answer(self, prompts: list[str | None]) -> list[str | None]:
        return [result.get("text") for result in self._ask(prompts, [{}] * len(prompts))]

    def choose(self, prompts: list[str | None], choices: list[list[str] | None]) -> list[Any]:
        # A classifier's answers would depend on how DuckDB divides the rows.
        forms = [
            None if labels is None else {"choice": labels, "method": "model"} for labels in choices
        ]
        return [result.get("text") for result in self._ask(prompts, forms)]

    def fill_schema(self, prompts: list[str | None], schemas: list[str | None]) -> list[Any]:
        parsed = {text: _with_schema(text) for text in set(schemas) if text is not None}
        results = self._ask(
            prompts, [None if schema is None else parsed[schema] for schema in schemas]
        )
        return [
            json.dumps(result["data"], ensure_ascii=False) if "data" in result else None
            for result in results
        ]

    def embed(self, texts: list[str | None]) -> list[Any]:
        results = self._run(texts, EmbedOptions(), self._embedder)
        return [result.get("embedding") for result in results]

    def _ask(self, prompts: list[str | None], forms: Sequence[Json | None]) -> list[Json]:
        """Run one job for each form of answer. A row without a form gets an empty result."""
        rows_by_form: dict[str, list[int]] = defaultdict(list)
        results: list[Json] = [{}] * len(prompts)
        for row, form in enumerate(forms):
            if form is not None:
                rows_by_form[json.dumps(form)].append(row)
        for text, rows in rows_by_form.items():
            options, _ = read_batch_options(json.loads(text) | {"prompt": "{text}"}, _quiet)
            answers = self._run([prompts[row] for row in rows], options, self._model)
            for row, result in zip(rows, answers, strict=True):
                results[row] = result
        return results

    def _run(self, texts: list[Any], options: TableJobOptions, model: ModelArgument) -> list[Json]:
        if not any(texts):
            return [{}] * len(texts)
        rows = Table(
            ["text"], lambda: enumerate(([text] for text in texts), 1), Assumptions(), "row"
        )
        table = TableInput("The query", rows, options)
        job = RemoteJob(
            table, Display(_quiet, lambda *_: nullcontext(_NoProgress()), "query"), None
        )
        reach = partial(connect_for_job, self._server, model, say, table.task)
        with self._one_at_a_time, job.finished(reach, f"SQL rows {table.digest[:12]}") as answered:
            results = [result for _, _, result in answered]
        for text, result in zip(texts, results, strict=True):
            if "error" in result:
                raise MakewayError(f"The row {text[:60]!r} failed: {result['error']}")
        return results


def _with_schema(text: str) -> Json:
    try:
        schema = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise RequestError(f"The schema of llm_json is not valid JSON: {error}.") from None
    if not isinstance(schema, dict):
        raise RequestError("The schema of llm_json must be a JSON object.")
    return {"schema": schema, "method": "model"}


def _quiet(_: str) -> None:
    """Drop a message. A query runs many small jobs, whose summaries would only be noise."""


class _NoProgress:
    def show(self, finished: int, failed: int, stage: str | None) -> None:
        """DuckDB shows a query's progress itself."""
