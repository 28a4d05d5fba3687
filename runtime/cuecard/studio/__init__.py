"""A local page over the native HTTP API and the journal."""
