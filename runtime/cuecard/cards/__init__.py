"""One file in, one Card out, with the position of everything in it."""
