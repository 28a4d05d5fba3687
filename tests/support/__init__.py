"""What the tests share: a project on disk, and a model server that follows a script."""
