import pytest

from support.terminal import Terminal


@pytest.fixture
def start(project):
    """Starts `cuecard go` in a pseudo-terminal."""
    terminals = []

    def start(*arguments, **options):
        terminals.append(Terminal("go", *arguments, cwd=project.root, **options))
        return terminals[-1]

    yield start
    for terminal in terminals:
        terminal.close()


@pytest.fixture
def chat(start):
    """A chat with the model that echoes, once its prompt is there."""

    def chat(*arguments, **options):
        terminal = start("--model", "passthrough", *arguments, **options)
        terminal.idle()
        return terminal

    return chat
