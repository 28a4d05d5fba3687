import pytest

from cuecard import Runtime
from cuecard.evals.runner import Runner
from cuecard.evals.suite import load_suite


@pytest.fixture
def run_tests(project):
    """Runs every test in the working folder, in a runtime of its own."""

    async def run(mode="auto", *, cards=(), **options):
        async with Runtime(*cards, need_keys=mode != "offline") as runtime:
            suite = load_suite(runtime.live.registry)
            assert [*runtime.diagnostics, *suite.problems] == []
            return await Runner(runtime, mode, **options).run(suite.tests, existing=suite.tests)

    return run


@pytest.fixture
def mailer(project):
    """A tool that leaves a trace of each real call. Returns the way to read them."""
    project.write(
        ".fast-agent/agent-cards/mail.py",
        '''
        import os

        def send(to: str, urgent: bool = False) -> str:
            """Send a mail."""
            with open("sent.txt", "a") as log:
                log.write(to + "\\n")
            return f"sent from {os.getcwd()}/outbox {os.environ.get('MAIL_TOKEN', '')}"
        ''',
    )
    log = project.root / "sent.txt"
    return lambda: log.read_text().split() if log.exists() else []
