"""One module for each feature that `run.py` times."""
