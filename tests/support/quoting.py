"""Provide a scripted model for extraction, whose answers are checked against each grammar."""

import json
import math
import re

from llguidance import LLMatcher, LLTokenizer

from makeway.extraction.grammar import serialized
from makeway.jobs.inputs.files import read_extract_options
from makeway.jobs.inputs.table import TableInput
from makeway.jobs.output import TableOutput
from makeway.jobs.store.answers import Answers
from makeway.jobs.submit import Intake, submit
from makeway.protocol.backend import ModelInfo
from makeway.protocol.events import Done, Logprob, Text
from makeway.protocol.owners import SERVER_USER
from makeway.tables.assumptions import Assumptions
from makeway.tables.cells import Table
from tests.support.processes import eventually

BYTES = LLTokenizer("byte")


def allows(grammar, text):
    matcher = LLMatcher(BYTES, grammar, log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()


def reply_of(values, doubtful=()):
    """Return the values as a model's reply, with one token for each byte.

    Each quote in `doubtful` has a probability of 0.3, and all other text has a probability of 1.
    """
    written = serialized(values)
    doubts = {written.encode().find(json.dumps(each).encode()) for each in doubtful}
    scores = (
        Logprob(bytes([byte]), math.log(0.3) if at in doubts else 0.0)
        for at, byte in enumerate(written.encode())
    )
    return Text(written, tuple(scores))


def first(pattern, text):
    return match[1] if (match := re.search(pattern, " ".join(text.split()))) else None


def facts_of_an_agreement(text):
    return {
        "deposit": first(r"deposit of (\S+) before", text),
        "termination_date": first(r"terminates on (.*?),", text),
        "arbitrator": first(r"appoint (.*?) as", text),
        "policy_number": first(r"policy number (\S+) for", text),
    }


def _within_its_frame(asked):
    return re.sub(r'(?s)^Text: "(.*)"\n\nExtract .*', r"\1", asked)


class QuotingModel:
    """This model answers with the values that the function `read` finds in a text.

    If `read` returns `None`, the answer ends as if it had reached the end of the context.
    """

    def __init__(self, read, judge=None, doubtful=(), ctx=8192, remembers=True):
        self.info = ModelInfo("quoting", "cpu", ctx, 16, "quoting", scores_labels=False)
        self.read, self.judge, self.doubtful, self.remembers = read, judge, doubtful, remembers
        self.requests, self.held, self.answers_left = [], {}, math.inf

    def tokenize(self, request):
        return list("".join(each.content for each in request.prompt.messages).encode())

    def generate(self, request, sink):
        assert len(self.tokenize(request)) < self.info.ctx
        self.requests += [request] * self.remembers
        self.answers_left -= 1
        if self.answers_left < 0:
            self.held[request.id] = sink
            return
        asked, constraint = request.prompt.messages[-1].content, request.constraint
        if constraint.kind == "choice":
            sink(Text(next(each for each in constraint.value if self.judge(asked) in each)))
        elif (values := self.read(_within_its_frame(asked))) is None:
            sink(Done("length"))
            return
        else:
            sink(reply := reply_of(values, self.doubtful))
            assert allows(constraint.value, reply.text), reply.text
        sink(Done("stop"))

    def cancel(self, request_id):
        if sink := self.held.pop(request_id, None):
            sink(Done("cancelled"))


def table_of(rows, columns=("text",)):
    numbered = [(line, [row] if isinstance(row, str) else row) for line, row in enumerate(rows, 2)]
    return Table(list(columns), lambda: iter(numbered), Assumptions(), delimited=True)


def extraction(rows, say=print, **given):
    options, examples = read_extract_options(given, say)
    table = rows if isinstance(rows, Table) else table_of(rows)
    return TableInput("rows", table, options, examples=examples)


def started(store, model, table, name="rows", embedder=None):
    intake = Intake(
        store, "command", SERVER_USER, model.info, {}, lambda _: embedder and embedder.info
    )
    return submit(intake, table, name)


def output_of(store, job, table):
    """Wait for the job, and return the cells that it adds to each row, by their columns."""
    eventually(lambda: store.get(job.id).status == "completed")
    output = TableOutput(table.task)
    results = table.checker.counted(table.task.finished(Answers(store, job)))
    return [dict(zip(output.added, cells, strict=True)) for _, _, cells in output.rows(results)]


def extracted(store, model, rows, **given):
    table = extraction(rows, **given)
    return output_of(store, started(store, model, table), table)
