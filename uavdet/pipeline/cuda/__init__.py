"""The pipeline on a GPU."""
