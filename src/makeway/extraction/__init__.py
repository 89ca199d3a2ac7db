"""Take values from a text by quoting the text. Nothing here does I/O or calls a model.

`fields` turns a schema into a tree of fields, and `pieces` cuts a long text into pieces. For each
piece, `grammar` lets the model write only `runs` of that piece, so every quote is in the text.
`reply` locates each quote, which makes it a *finding*, and `merging` joins the findings of all
pieces. At last `record` has `conversion` read the quotes as `numbers` and `dates`. Such a *reading*
can be ambiguous, as 05/11/2023 is, until `readings` settles it by the table's other rows.
"""
