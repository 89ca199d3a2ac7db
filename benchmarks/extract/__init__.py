"""This package measures the accuracy and speed of `makeway extract`."""
