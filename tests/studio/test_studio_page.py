"""The real command and its page, in headless Chromium."""

import pytest
from playwright.sync_api import expect

from support.scripted import say
from support.serving import PAY, write_worker

pytestmark = pytest.mark.slow
OFFLINE = ("--model", "passthrough")


def press(page, name):
    page.get_by_role("button", name=name).first.click()


def follow(page, name):
    page.get_by_role("link", name=name).first.click()


def chat(page, text):
    answered = page.locator(".log > div.note, .log .ask").count()
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")
    expect(page.locator(".log > div.note, .log .ask")).to_have_count(answered + 1)


def test_a_card_saved_on_disk_changes_the_graph_and_a_broken_one_is_marked(project, visit):
    page = visit(*OFFLINE)
    expect(page.get_by_text("No cards yet")).to_be_visible()

    project.card("kid"), project.card("boss", "Lead well.", agents=["kid"])
    expect(page.locator(".edge")).to_have_count(1)
    project.card("boss", "Lead badly.", agents=["kdi"])
    page.get_by_role("button", name="boss, held back").press("Enter")

    expect(page.locator("aside .problem")).to_contain_text("did you mean `kid`")
    expect(page.locator("aside pre.block")).to_have_text("Lead well.")


def test_an_edit_is_saved_from_the_keyboard_and_the_next_reply_streams_from_it(project, model, visit):
    path = project.card("helper", "Be brief.")
    model.will(say("Bon", "jour"))
    page = visit()
    page.keyboard.press("2")
    source = page.get_by_label("Card source")

    source.fill("---\nagents: [nobody]\n---\nSpeak French.")
    source.press("Control+s")
    expect(page.locator(".line[data-kind=error]")).to_contain_text("agents: [nobody]")
    source.fill("---\n---\nSpeak French.")
    source.press("Control+s")
    expect(page.locator(".bar .badge")).to_have_text("live")
    chat(page, "Hello")

    expect(page.locator(".said")).to_have_text(["Hello", "Bonjour"])
    assert path.read_text().endswith("Speak French.")
    assert model.requests[0].instructions == "Speak French."


def test_neither_side_of_an_edit_made_in_two_editors_is_lost(project, visit):
    project.card("helper")
    page = visit(*OFFLINE)
    follow(page, "Playground")
    page.get_by_label("Card source").fill("---\n---\nMine.")
    path = project.card("helper", "Theirs.")

    press(page, "Save")
    expect(page.locator(".notes .ask")).to_contain_text("Theirs.")
    assert "Theirs." in path.read_text()

    press(page, "Keep my text"), press(page, "Save")
    expect(page.locator(".bar .badge")).to_have_text("live")
    assert "Mine." in path.read_text()


def test_a_run_is_found_opened_rerun_on_an_edited_card_and_forked(project, model, visit):
    project.card("helper", "Be brief.")
    model.always(lambda request: f"{request.instructions} ({len(request.texts)})")
    page = visit()
    follow(page, "Playground")
    chat(page, "apples"), chat(page, "pears")
    project.card("helper", "Be long.")

    follow(page, "Runs")
    page.get_by_label("Search runs").fill("pears")
    page.wait_for_url("**/#runs?q=pears")
    page.reload()
    expect(page.get_by_label("Search runs")).to_have_value("pears")
    follow(page, "apples")
    page.locator("button.step").first.click()
    expect(page.locator("aside pre")).to_have_text(["Be brief.", "apples", "Be brief. (1)"])

    press(page, "Rerun from here")
    expect(page.locator(".diff [data-kind=added]")).to_have_text("+Be long.")
    expect(page.locator(".pair > div").last).to_contain_text("Be long. (3)")

    press(page, "Fork from here")
    chat(page, "plums")
    expect(page.locator(".said")).to_have_text(["apples", "Be brief. (1)", "plums", "Be long. (3)"])


def test_a_call_is_denied_in_the_chat_and_one_from_a_terminal_is_approved(project, visit):
    write_worker(project)
    page = visit()
    follow(page, "Playground")
    chat(page, PAY)
    press(page, "Deny")
    expect(page.locator(".log > div.note")).to_be_visible()
    assert not (project.root / "paid").exists()

    follow(page, "Approvals")
    project.run("go", "-m", PAY)
    expect(page.locator("#waiting")).to_have_text("1")
    press(page, "Approve")

    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    expect(page.locator("#waiting")).to_be_empty()
    follow(page, "Runs")
    expect(page.locator("tbody .badge")).to_have_text(["done", "done"])
    assert (project.root / "paid").read_text() == "5;"


def test_html_from_a_model_stays_text_in_every_view(project, visit):
    html = '<img src="/tracker.png" onerror="document.title=1"><script>document.title=1</script> ![x](/tracker.png)'
    project.card("helper", html, description=html, tests=[{"name": html, "input": html, "expect": {"contains": "zz"}}])
    project.run("test", *OFFLINE)
    page, asked = visit(*OFFLINE), []
    page.on("request", lambda request: asked.append(request.url))

    def is_text(selector):
        expect(page.locator(selector).last).to_contain_text(html)
        assert page.locator("main img, main script").count() == 0

    press(page, "helper"), is_text("aside dl")
    follow(page, "Playground"), chat(page, html), is_text(".said")
    follow(page, "Trace"), page.locator("button.step").click(), is_text("aside pre")
    follow(page, "Runs"), is_text(".runs td a")
    follow(page, "Tests"), is_text(".tests td a")
    assert page.title() == "cuecard studio"
    assert not [url for url in asked if "tracker" in url]
