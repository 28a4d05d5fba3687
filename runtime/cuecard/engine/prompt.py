"""Fills in the placeholders that are known only when a card runs."""

import asyncio
import os
import platform
import time
from collections.abc import Mapping

from cuecard import __version__
from cuecard.cards.files import MAX_FILE_BYTES
from cuecard.cards.placeholders import NAMES, Name, Template, Url
from cuecard.cards.workflows import PlannerCard, RouterCard
from cuecard.diagnostics import Diagnostic
from cuecard.errors import CardError, cause_of
from cuecard.project.endpoints import Endpoint
from cuecard.project.layout import AGENT_CARDS, TOOL_CARDS
from cuecard.registry.entry import Entry
from cuecard.registry.snapshot import Snapshot
from cuecard.tools.skills import skill_listing

_FETCH_SECONDS = 10


def render_prompt(entry: Entry, snapshot: Snapshot, endpoint: Endpoint | None, given: Mapping[str, str]) -> str:
    """`given` holds what took a connection to learn: the text of URLs, and `serverInstructions`."""
    template, parts = entry.template, entry.template.parts
    skills = skill_listing(snapshot.settings.skills if entry.skills is None else entry.skills)
    if skills and Name("agentSkills") not in parts:
        template = Template((*parts, "\n\n", Name("agentSkills")))
    if isinstance(entry.card, RouterCard | PlannerCard):
        template = _with_agents(template)
    if all(isinstance(part, str) for part in template.parts):
        return template.render({})
    references = snapshot.settings.config.model_references
    values = dict.fromkeys(NAMES, "") | {
        "agentName": entry.name,
        "agentType": entry.card.type,
        "agents": "\n".join(
            f"- {name}: {snapshot.entries[name].description}"
            for name, _ in entry.card.calls()
            if name in snapshot.entries
        ),
        "agentSkills": skills,
        "modelName": endpoint.model if endpoint else "",
        "modelProvider": endpoint.provider if endpoint else "",
        "modelReferences": "\n".join(
            f"${ns}.{key}={to}" for ns, keys in references.items() for key, to in keys.items()
        ),
        **{f"executionEnvironment{part}": "local" for part in ("Name", "Kind", "Provider")},
    }
    return template.render(values | circumstances(entry, snapshot) | dict(given)).strip()


def circumstances(entry: Entry, snapshot: Snapshot) -> dict[str, str]:
    """The placeholders whose values depend on the day, the machine or the folder."""
    workspace, home = snapshot.layout.workspace, snapshot.layout.home
    host = f"{platform.system()} {platform.release()} ({platform.machine()})"
    values = {
        "currentDate": time.strftime("%d %B %Y"),
        "env": f"Environment:\n- Workspace root: {workspace}\n- Client: cuecard {__version__}\n- Host platform: {host}",
        "workspaceRoot": str(workspace),
        "hostPlatform": host,
        "pythonVer": platform.python_version(),
        "agentCardPath": str(entry.path),
        "agentCardDir": str(entry.path.parent),
        "executionEnvironment": f"Tools run on this machine ({host}), in {workspace}.",
        "executionEnvironmentShell": os.environ.get("SHELL", "sh"),
        "executionEnvironmentCwd": str(workspace),
    }
    for prefix in ("home", "environment") if home else ():
        assert home
        values[f"{prefix}Dir"] = str(home)
        values[f"{prefix}AgentCardsDir"] = str(home / AGENT_CARDS)
        values[f"{prefix}ToolCardsDir"] = str(home / TOOL_CARDS)
    return values


def instructions_for(
    entry: Entry, snapshot: Snapshot, endpoint: Endpoint, fetched: Mapping[str, str], by_server: Mapping[str, str]
) -> str:
    told = "".join(f'<mcp_server name="{name}">\n{text}\n</mcp_server>\n\n' for name, text in by_server.items() if text)
    return render_prompt(entry, snapshot, endpoint, {**fetched, "serverInstructions": told})


def _with_agents(template: Template) -> Template:
    """A router or planner always sees its agents: at `{{agents}}` or `{context}`, or else at the end."""
    parts: list[str | Name | Url] = []
    for part in template.parts:
        before, found, after = part.partition("{context}") if isinstance(part, str) else (part, "", "")
        parts += [before, Name("agents"), after] if found else [before]
    return Template(tuple(parts if Name("agents") in parts else (*parts, "\n\nThe agents are:\n", Name("agents"))))


async def fetch(url: Url) -> str:
    import httpx2

    content = bytearray()
    try:
        async with (
            asyncio.timeout(_FETCH_SECONDS),
            httpx2.AsyncClient(follow_redirects=True, timeout=None) as http,
            http.stream("GET", url.url) as response,
        ):
            problem = f"the server answered {response.status_code}" if response.is_error else ""
            async for chunk in response.aiter_bytes():
                content += chunk
                if len(content) > MAX_FILE_BYTES:
                    problem = "it is larger than the limit of 2 MiB"
                    break
    except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
        problem = f"no answer within {_FETCH_SECONDS}s" if isinstance(error, TimeoutError) else cause_of(error)
    if problem:
        raise CardError(
            Diagnostic("fetch-failed", f"the include cannot be fetched: {problem}", url.at, "check the URL")
        )
    return content.decode(response.encoding or "utf-8", errors="replace").removeprefix("\ufeff")
