"""What the rows of jobs mean: their requests, and the results that are stored."""
