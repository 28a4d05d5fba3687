import shutil

import pytest

_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="session")
def chromium():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    return shutil.which("chromium")


@pytest.fixture
def visit(project, chromium):
    """Runs the real command and opens the address that it prints. An error in the page fails the test."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    processes, errors = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_FLAGS)

        def start(*arguments):
            processes.append(process := project.start("studio", "--no-open", *arguments))
            address = next(line for line in process.stderr if "#token=" in line).split()[-1]
            page = browser.new_page()
            page.on("pageerror", lambda error: errors.append(error))
            page.goto(address)
            expect(page.locator("#link")).to_have_text("live")
            return page

        try:
            yield start
        finally:
            for process in processes:
                process.terminate()
                process.communicate(timeout=60)
            browser.close()
    assert not errors
    assert [process.returncode for process in processes] == [0] * len(processes)
