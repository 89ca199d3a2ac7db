"""Count the labels that a job gave, compare them with the truth, and report the figures."""
