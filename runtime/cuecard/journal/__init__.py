"""The append-only record of every turn and step."""
