"""What each kind of job asks about a row, and what it makes of the answers."""
