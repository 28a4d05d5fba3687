"""What the command line and the chat both need to write to a terminal."""
