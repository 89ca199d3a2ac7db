"""Constrain and parse answers that have a structure: JSON, reasoning and tool calls.

One grammar describes a request's whole output, and llguidance holds the model to that grammar. A
parser then takes the text apart, and can rely on its being well formed. A JSON schema becomes a
grammar through `normalize`, `simplify` and `json_rules`. That grammar may allow more than the
schema does, so `answer_check` validates every finished answer.
"""
