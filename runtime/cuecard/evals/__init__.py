"""Cards put to work on many inputs: their tests, and batches."""
