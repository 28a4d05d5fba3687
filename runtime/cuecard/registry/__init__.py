"""Cards in, a Snapshot out, and a new one whenever the files allow it."""
