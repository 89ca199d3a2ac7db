"""Constrain and parse tool calls, in the format of each family of models.

A `ToolFormat` describes a format as data, and `families` lists the known formats. The grammar and
the parser are both derived from that description, so they can't disagree. Whatever the format, the
parser gives a call's arguments as JSON.
"""
