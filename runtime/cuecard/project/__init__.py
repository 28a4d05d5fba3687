"""The environment folder, the config, secrets and the names of models."""
