"""This package measures how well and how fast `makeway match` joins a table to a master list."""
