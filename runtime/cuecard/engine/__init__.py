"""Compiles cards into Runnables, and runs them step by step."""
