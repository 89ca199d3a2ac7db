"""Answers with a structure: JSON, reasoning and tool calls.

One grammar describes a request's whole output, and llguidance holds the model to it. A parser
then takes the text apart, and can rely on its being well formed.
"""
