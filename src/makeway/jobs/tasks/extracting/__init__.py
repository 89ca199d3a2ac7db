"""The task of `makeway extract`. `makeway.extraction` has the parts that need no model."""
