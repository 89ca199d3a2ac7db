"""Tell whether a job's labels are right: count them, compare them with the truth, and show that."""
