"""This package measures the accuracy and speed of labelling jobs, on data with known answers."""
