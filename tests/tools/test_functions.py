import json
import threading

import pytest

from cuecard import AgentCard, CardError, Runtime
from support.project import AGENTS
from support.scripted import call, calls


async def results(*requests):
    async with Runtime(model="passthrough") as runtime:
        return [(await runtime.run(agent, f"***CALL_TOOL {text}")).text for agent, text in requests]


async def test_the_signature_is_the_schema_and_arguments_arrive_typed(project, model):
    project.card("a", function_tools=["t.py:book"])
    project.write(
        f"{AGENTS}/t.py",
        '''\
        from __future__ import annotations
        from dataclasses import dataclass
        from datetime import date
        from typing import Annotated, Literal
        from pydantic import Field

        @dataclass
        class Guest:
            name: str

        def book(day: Annotated[date, "When."], /, guest: Guest, schema: Literal["a"] = "a", *, _n: int = Field(2)):
            """Book a room."""
            return {"year": day.year, "guest": guest, "rest": [schema, _n]}
        ''',
    )
    model.will(call("book", day="2027-03-01", guest={"name": "Ö"}), call("book", day="soon", extra=1), "Done")

    async with Runtime() as runtime:
        await runtime.run("a", "Go")

    tool = model.requests[0].tools["book"]
    assert (tool["description"], tool["parameters"]["required"]) == ("Book a room.", ["day", "guest"])
    assert tool["parameters"]["properties"]["day"] == {"type": "string", "format": "date", "description": "When."}
    good, bad = model.requests[2].results
    assert json.loads(good) == {"year": 2027, "guest": {"name": "Ö"}, "rest": ["a", 2]}
    assert all(part in bad for part in ("invalid arguments for `book`", "day:", "guest:", "extra:"))


async def test_blocking_functions_run_side_by_side(project, model):
    everyone = threading.Barrier(20, timeout=30)

    def meet():
        everyone.wait()
        return "met"

    model.will(calls(*[("meet", {})] * 20), "Done")
    async with Runtime([AgentCard(function_tools=[meet])]) as runtime:
        await runtime.run(None, "Go")
    assert model.requests[1].results == ["met"] * 20


@pytest.mark.parametrize("kind", ["def", "async def"])
@pytest.mark.parametrize(
    ("body", "told"),
    [("1 / 0", "ZeroDivisionError"), ("raise SystemExit(4)", "SystemExit"), ("next(iter(()))", "StopIteration")],
)
async def test_whatever_a_function_raises_is_its_result(project, kind, body, told):
    project.card("a", function_tools="t.py:f")
    project.write(f"{AGENTS}/t.py", f"{kind} f():\n    {body}\n")
    assert told in (await results(("a", "f")))[0]


async def test_siblings_are_imported_shared_in_a_folder_and_apart_between_folders(project):
    project.card("a", function_tools=["one/put.py:put", "one/get.py:get"])
    project.card("b", function_tools=["two/json.py:get"])
    project.write(f"{AGENTS}/one/put.py", "import lib.store\ndef put():\n    lib.store.items.append(lib.NAME)\n")
    project.write(f"{AGENTS}/one/get.py", "from lib.store import items\ndef get():\n    return items\n")
    project.write(f"{AGENTS}/one/lib/__init__.py", "from .names import NAME\n")
    project.write(f"{AGENTS}/one/lib/names.py", "NAME = 'one'\n")
    project.write(f"{AGENTS}/one/lib/store.py", "items = []\n")
    project.write(
        f"{AGENTS}/two/json.py", "import json\nfrom lib import store\ndef get():\n    return json.dumps(store.items)\n"
    )
    project.write(f"{AGENTS}/two/lib/store.py", "items = ['two']\n")

    assert await results(("a", "put"), ("a", "get"), ("b", "get")) == ["<empty>", '["one"]', '["two"]']


async def test_code_runs_on_first_use_and_its_failure_points_at_the_line(project):
    project.card("a", function_tools="t.py:f")
    project.write(f"{AGENTS}/t.py", "open('ran', 'w').close()\nimport not_installed\ndef f(): pass\n")
    async with Runtime(model="passthrough") as runtime:
        assert not (project.root / "ran").exists()
        with pytest.raises(CardError, match=r"t.py:2:1: error\[python-error\].*not_installed"):
            await runtime.run("a", "Hi")
