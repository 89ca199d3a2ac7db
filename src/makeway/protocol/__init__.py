"""What fronts and back ends say to each other. All of it is plain, picklable data."""
