import json

import pytest

CARD = "agent-cards/notes.md"


@pytest.fixture
def remote(author, tmp_path):
    author.pack(at="packs/notes")
    author.write("marketplace.json", json.dumps({"entries": [{"name": "notes", "repo_path": "packs/notes"}]}))
    author.commit()
    author.git("clone", "--bare", ".", bare := tmp_path / "registry.git")
    return bare


def test_a_new_pack_is_published_and_then_installs_by_name(cards, project, remote, home):
    cards("new", "helper")
    assert "is there already" in cards("new", "helper", status=2).err

    assert "pushed" in cards("publish", "helper", "--registry", remote).err
    assert "as it is here" in cards("publish", "helper", "--registry", remote).err
    (project.root / "helper/README.md").unlink()
    cards("publish", "helper", "--registry", remote)

    cards("add", "helper", "--registry", remote.as_uri())
    assert (home / "agent-cards/helper.md").exists()
    assert not (home / "card-packs/helper/README.md").exists()
    assert "notes" in cards("search", "--registry", remote).out


def test_a_pack_that_would_not_load_is_not_published(cards, project, remote):
    cards("new", "helper")
    project.write("helper/agent-cards/helper.md", "---\nagents: [nobody]\n---")
    assert "nobody" in cards("publish", "helper", "--registry", remote, status=2).err


def test_edits_go_back_to_the_repository_and_an_update_then_needs_no_force(cards, author, remote, home):
    cards("add", "notes", "--registry", remote.as_uri())
    assert "no edits" in cards("publish", "notes").err
    (home / CARD).write_text("---\n---\nBetter.")

    cards("publish", "notes", "-m", "Improve the notes")
    cards("update", "notes")

    assert author.git("-C", remote, "log", "-1", "--format=%s", "--name-only").split("\n\n") == [
        "Improve the notes",
        f"packs/notes/{CARD}",
    ]
    assert "intact" in cards("list").out


def test_a_default_that_gave_way_here_is_still_the_packs_when_published(cards, project, author, home):
    project.card("mine", default=True)
    cards("add", author.pack({CARD: "---\ndefault: true\n---\nOne."}))
    (home / CARD).write_text((home / CARD).read_text() + " Two.")
    cards("publish", "notes")
    assert (author.root / CARD).read_text() == "---\ndefault: true\n---\nOne. Two."


def test_publishing_does_not_undo_what_the_author_did_since(cards, author, home):
    cards("add", author.pack())
    (home / CARD).write_text("---\n---\nMine.")
    author.pack({CARD: "---\n---\nTheirs."})
    assert "has changed in" in cards("publish", "notes", status=2).err
    assert (author.root / CARD).read_text().endswith("Theirs.")


def test_a_local_repository_gets_a_commit_of_only_the_packs_files(cards, author, remote, home):
    cards("add", author.root / "packs/notes")
    (home / CARD).write_text("---\n---\nBetter.")
    author.write("draft.txt", "Not ready.")
    author.git("add", "draft.txt")

    cards("publish", "notes", "--no-push")

    assert author.git("status", "--short") == "A  draft.txt"
    assert author.git("show", f"HEAD:packs/notes/{CARD}").endswith("Better.")


def test_a_push_that_fails_leaves_a_patch(cards, remote, home):
    (hook := remote / "hooks/pre-receive").parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\nexit 1")
    hook.chmod(0o755)
    cards("add", "notes", "--registry", remote.as_uri())
    (home / CARD).write_text("---\n---\nBetter.")

    said = cards("publish", "notes", status=1).err

    (patch,) = home.glob("pack-backups/*.patch")
    assert patch.name in said
    assert "+Better." in patch.read_text()
