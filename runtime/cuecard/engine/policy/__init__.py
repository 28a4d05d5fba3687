"""Wrappers around the step. Each does one thing and knows nothing of the others."""
