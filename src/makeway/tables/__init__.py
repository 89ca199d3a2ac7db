"""Read and write the tables of jobs: CSV, TSV, xlsx, JSON, Parquet, lines and documents.

`read.read_table` picks a reader and returns a `cells.Table`, whose rows can be streamed any number
of times. Every cell is a JSON value, so a job stores it unchanged. `template` fills a prompt from a
row. `write.write_table` writes the results to a temporary file, and `output` moves that into place.

A reader reports whatever it had to guess (see `assumptions`), and a file that can be read in two
equally likely ways is an error. An output appears whole or not at all.

Many functions take `wanted`: the names of the columns that the job reads, each normalized by
`cells.plain_name`. These names help to find the header, the sheet and the separator.
"""
