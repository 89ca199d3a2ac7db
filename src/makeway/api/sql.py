"""`register`: give a DuckDB connection functions that ask a model about each row.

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
    """Add `llm`, `llm_choose`, `llm_json` and `llm_embed`, or replace them. NULL gives NULL."""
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
            except Exception:  # DuckDB's own class of error needs an import of DuckDB.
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
    import pyarrow as pa

    @wraps(function)  # DuckDB counts the function's parameters.
    def vectorized(*columns: Any) -> Any:
        return pa.array(function(*(column.to_pylist() for column in columns)), arrow_type)

    return vectorized


class _Jobs:
    def __init__(self, model: ModelArgument, embedder: ModelArgument, server: str | None) -> None:
        self._model, self._embedder, self._server = model, embedder, server
        self._one_at_a_time = threading.Lock()
        """DuckDB's threads take turns, so that a later part finds an earlier part's answers."""

    def answer(self, prompts: list[str | None]) -> list[str | None]:
        return [result.get("text") for result in self._ask(prompts, [{}] * len(prompts))]

    def choose(self, prompts: list[str | None], choices: list[list[str] | None]) -> list[Any]:
        # A classifier's answers would depend on how DuckDB divides the rows.
        forms = [None if own is None else {"choice": own, "method": "model"} for own in choices]
        return [result.get("text") for result in self._ask(prompts, forms)]

    def fill_schema(self, prompts: list[str | None], schemas: list[str | None]) -> list[Any]:
        parsed = {text: _with_schema(text) for text in set(schemas) if text is not None}
        results = self._ask(prompts, [None if own is None else parsed[own] for own in schemas])
        return [json.dumps(r["data"], ensure_ascii=False) if "data" in r else None for r in results]

    def embed(self, texts: list[str | None]) -> list[Any]:
        results = self._run(texts, EmbedOptions(), self._embedder)
        return [result.get("embedding") for result in results]

    def _ask(self, prompts: list[str | None], forms: Sequence[Json | None]) -> list[Json]:
        """Run one job for each form of answer. A row without a form gets an empty result."""
        rows_by_form, results = defaultdict[str, list[int]](list), list[Json]([{}] * len(prompts))
        for row, form in enumerate(forms):
            if form is not None:
                rows_by_form[json.dumps(form)].append(row)
        for text, rows in rows_by_form.items():
            options, _ = read_batch_options(json.loads(text) | {"prompt": "{text}"}, _quiet)
            own = self._run([prompts[row] for row in rows], options, self._model)
            for row, result in zip(rows, own, strict=True):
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
    """A query runs many small jobs, whose summaries would only be noise."""


class _NoProgress:
    def show(self, finished: int, failed: int, stage: str | None) -> None:
        """DuckDB shows a query's progress itself."""
