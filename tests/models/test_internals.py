"""These fail when litellm changes something that cuecard leans on, also where the only loss would be speed."""

import json
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

import cuecard
from cuecard import Message, Runtime
from cuecard.models.litellm.internals import Unlogged
from support.providers import OPENAI, PROVIDERS, provider_blocks
from support.scripted import Raw, chunk, fail

NAMES = Path(cuecard.__file__).parent / "models/worker/read_at_import.txt"
# Read too, but they change nothing that a child does not put right.
HARMLESS = {"HOME", "NO_COLOR", "TEMP", "TMP", "TMPDIR"}
COSTLY = {"completion_cost", "get_standard_logging_object_payload", "chunk_creator"}

RESIDENT = """
import json, os, threading
from cuecard.models.worker.identity import fingerprint

before, read, get = fingerprint(), set(), os._Environ.__getitem__
os._Environ.__getitem__ = lambda environ, name: read.add(name) or get(environ, name)
import cuecard.models.worker.child
os._Environ.__getitem__ = get

from cuecard.models.litellm.internals import reserve_for_forking
from cuecard.models.litellm.rehearsal import rehearsals

facts = {"read": sorted(read), "reserved": reserve_for_forking(), "said": [each().text for each in rehearsals()]}
print(json.dumps(facts | {"threads": threading.active_count(), "same": fingerprint() == before}))
"""

WATCHED = """
import asyncio, sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo") and "127.0.0.1" not in str(arguments):
        print(event, arguments)
        raise OSError("no network in this test")

sys.addaudithook(watch)
from cuecard import Runtime

async def main():
    for name in sys.argv[1:]:
        async with Runtime(model=name) as runtime:
            assert (await runtime.run(None, "Go")).text == "Hi"

asyncio.run(main())
"""


@contextmanager
def functions_called():
    counts = Counter()
    sys.setprofile(lambda frame, event, _: event == "call" and counts.update([frame.f_code.co_name]))
    try:
        yield counts
    finally:
        sys.setprofile(None)


def test_every_method_that_is_skipped_is_one_that_litellm_has():
    skipped = {name for name in vars(Unlogged) if not name.startswith("_")} - {"of"}

    assert "response_cost_calculator" in skipped
    assert skipped <= set(dir(Unlogged.__base__))


def test_the_costly_functions_still_have_these_names():
    import litellm
    from litellm.litellm_core_utils import litellm_logging

    assert {*dir(litellm), *dir(litellm_logging), *dir(litellm.CustomStreamWrapper)} >= COSTLY


async def test_a_call_is_neither_logged_nor_priced_by_litellm_and_text_skips_its_second_pass(ask, model, provider):
    model.will(provider.say("Warm"), provider.say(*map(str, range(40))))
    await ask(provider.model)

    with functions_called() as counts:
        await ask(provider.model)

    assert counts["get_standard_logging_object_payload"] == counts["_build_complete_streaming_response"] == 0
    assert 0 < counts["chunk_creator"] < 10
    # Its bridge to the Responses API prices the last event by itself.
    assert counts["completion_cost"] == 0 or provider.provider == "responses"


async def test_only_messages_with_thinking_are_searched_for_its_offsets(ask, model):
    signed = Message("assistant", "Hm", model=model.name, provider_state={"thinking_blocks": [{"type": "thinking"}]})
    model.will("Hi")

    with functions_called() as counts:
        await ask(model.name, [Message("user", "One"), signed, Message("user", "Two")])

    assert counts["with_text_offsets_beside_thinking_blocks"] == 1


async def test_closing_one_runtime_leaves_the_connections_of_another(project, model):
    model.always("Hi")

    async with Runtime() as lasting:
        await lasting.run(None, "Go")
        async with Runtime() as passing:
            await passing.run(None, "Go")

        assert (await lasting.run(None, "Go")).text == "Hi"
    assert len(model.requests) == 3


@pytest.mark.slow
def test_what_the_resident_relies_on_holds():
    result = subprocess.run([sys.executable, "-c", RESIDENT], capture_output=True, text=True, timeout=120)
    facts = json.loads(result.stdout or pytest.fail(result.stderr))

    missing = set(facts.pop("read")) - HARMLESS - set(NAMES.read_text().split())
    assert not missing, f"add these to {NAMES.name}, unless one holds a secret"
    assert facts == {"reserved": True, "said": ["Hi"] * 4, "threads": 1, "same": True}


def test_no_variable_that_the_resident_is_given_is_a_secret():
    assert not [name for name in NAMES.read_text().split() if name.endswith(("_API_KEY", "_TOKEN", "_SECRET"))]


@pytest.mark.slow
def test_litellm_prints_nothing_and_reaches_nothing_but_the_model(project, model):
    project.config(**provider_blocks(model.root))
    for provider in PROVIDERS:
        model.will(fail(503, Retry_After="0"), provider.say("Hi"))
    # With no usage in the reply litellm counts tokens, and for this name it would download a tokenizer.
    model.will(Raw([chunk({"content": "Hi"}), chunk({}, "stop")]), OPENAI.say("Hi"))
    names = [*(each.model for each in PROVIDERS), "generic.meta-llama/Llama-3-8b", "openai.unheard-of?top_k=1"]

    result = subprocess.run([sys.executable, "-c", WATCHED, *names], capture_output=True, text=True, timeout=120)

    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
