"""The interactive chat."""

import asyncio
import os
import signal
import sys

from cuecard.app import Runtime, Session
from cuecard.chat import builtin, keep_command, mcp_commands, pack_commands, session_commands  # noqa: F401  They add commands.
from cuecard.chat.controller import Chat
from cuecard.chat.notices import greeting
from cuecard.chat.plain import PlainScreen
from cuecard.chat.screen import Screen
from cuecard.chat.status import model_of
from cuecard.errors import CardError
from cuecard.messages import Question
from cuecard.terminal.asking import ask_on_terminal
from cuecard.terminal.cards import worth_saying
from cuecard.terminal.output import complain, report


async def chat(runtime: Runtime, attachments: list[str], resume: str | None = None) -> None:
    session = runtime.resume(resume) if resume else await _start(runtime)
    report(worth_saying(runtime, runtime.live.registry.choose(session.agent)), sys.stderr)
    controller = Chat(runtime, session, screen := _screen(runtime), attachments)
    await _find_model(runtime, session)
    runtime.ask = screen.ask
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, screen.on_sigint)
    with screen.opened(controller):
        screen.show(greeting(runtime, attachments))
        if resume:
            controller.submit(f"/resume {resume}")
        try:
            await screen.run()
        finally:
            await controller.stop()


def _screen(runtime: Runtime) -> Screen:
    if not sys.stdout.isatty() or os.environ.get("TERM") in ("dumb", "unknown"):
        return PlainScreen()
    from cuecard.chat.inline import InlineScreen

    return InlineScreen(runtime)


async def _start(runtime: Runtime) -> Session:
    try:
        return runtime.session()
    except CardError as error:
        if error.diagnostics[-1].code != "no-default" or not (names := sorted(runtime.snapshot.candidates)):
            raise
        text = "no card is the default. Which one do you want to talk to?"
        name = await ask_on_terminal(Question("cuecard", text, choices=(*names, "none of these")))
        if name not in names:
            raise
    return runtime.session(name)


async def _find_model(runtime: Runtime, session: Session) -> None:
    try:
        model_of(runtime, session)
    except CardError as error:
        complain(error)
        if error.diagnostics[0].code == "no-model":
            text = "try the cards with `passthrough`, a model that echoes what it is sent?"
            if await ask_on_terminal(Question("cuecard", text, choices=("yes", "no"))) == "yes":
                runtime.use_model("passthrough")
