import pytest

from cuecard import Runtime
from support.providers import PROVIDERS, provider_blocks


@pytest.fixture(params=PROVIDERS, ids=lambda each: each.provider)
def provider(request):
    return request.param


@pytest.fixture
def ask(project, model):
    """Runs one turn of a card on the named model. Every provider is the scripted server."""

    async def ask(name, message="Go", *, config=None, attachments=(), **fields):
        project.config(**{"llm_retries": 0, **provider_blocks(model.root), **(config or {})})
        project.card("helper", "Be brief.", model=name, **fields)
        async with Runtime() as runtime:
            runtime.subscribe(ask.events.append)
            return await runtime.run("helper", message, attachments=attachments)

    ask.events = []
    return ask


@pytest.fixture
def clock(project):
    """The fields of a card that has one tool, `clock`."""
    project.write(".fast-agent/agent-cards/tools.py", "def clock(zone: str = 'UTC'):\n    return f'noon in {zone}'\n")
    return {"function_tools": ["tools.py:clock"]}
