"""Take values from a text by quoting the text. Nothing here does I/O or calls a model.

A schema becomes a tree of `fields`. A long text is cut into `pieces`. For each piece, a `grammar`
lets the model write only `runs` of that piece. Each quote in the model's `reply` is located in the
text, and the pieces' findings are joined by `merging`. At last `conversion` turns the quotes into
`numbers` and `dates`.
"""
