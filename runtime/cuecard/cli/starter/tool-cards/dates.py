from datetime import date


def days_between(start: date, end: date) -> int:
    """The number of days from one date to another."""
    return (end - start).days
