"""Read and check what a job is given: its table, images, choices and examples."""
