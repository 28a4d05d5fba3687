import hashlib
import json
import os
import shutil

import pytest

from cuecard import Runtime

CARD, OTHER = "agent-cards/notes.md", "agent-cards/other.md"


def card(body):
    return f"---\n---\n{body}"


def copies(home):
    return sorted(path.read_text() for path in home.glob("pack-backups/**/*") if path.is_file())


def test_an_update_follows_content_though_the_version_stays(cards, author, home):
    author.pack({CARD: card("One."), "agent-cards/old.md": card("Old.")}, version="1.0")
    author.commit()
    cards("add", author.url)
    assert "up to date" in cards("update").out
    author.pack({CARD: card("Two."), OTHER: card("New.")}, version="1.0")
    commit = author.commit()

    assert "has changed" in cards("update").out
    assert (home / CARD).read_text().endswith("One.")
    assert f"updated notes 1.0 ({commit[:7]})" in cards("update", "all").err

    assert (home / CARD).read_text().endswith("Two.")
    assert sorted(os.listdir(home / "agent-cards")) == ["notes.md", "other.md"]
    assert "up to date" in cards("update", "1").err


def test_an_update_follows_the_registry_to_a_new_archive(cards, author, site, home):
    for version in ("1", "2"):
        shutil.make_archive(author.root / version, "zip", author.pack({CARD: card(version)}, at="work"))
        author.write("marketplace.json", json.dumps([{"name": "notes", "url": f"{version}.zip"}]))
        cards(*(("add", "notes", "--registry", site.url) if version == "1" else ("update", "notes")))
    (author.root / "2.zip").unlink()
    assert "404" in cards("update", "notes", status=1).err
    assert (home / CARD).read_text() == card("2")


def test_removing_leaves_what_was_there_before(cards, project, author, home, contents):
    project.card("mine")
    before = contents(home)
    cards("add", author.pack({CARD: card("One."), "a/b/c.txt": "", "fast-agent.yaml": "llm_retries: 1"}), "--yes")
    assert "installed already" in cards("add", author.root, status=2).err

    cards("remove", "notes")

    assert contents(home).keys() - before.keys() == {"cards.lock"}
    assert not (home / "a").exists()
    assert "no packs" in cards().out


@pytest.mark.parametrize("command", ["update", "remove"])
@pytest.mark.parametrize("edited", [CARD, f"card-packs/notes/{CARD}"])
def test_an_edited_file_goes_only_by_force_and_is_kept(cards, author, home, contents, command, edited):
    cards("add", author.pack({CARD: card("One."), OTHER: card("One.")}))
    (home / edited).write_text(card("Mine."))
    author.pack({CARD: card("Two."), OTHER: card("Two.")})
    before = contents(home)

    assert "notes.md` was edited" in cards(command, "notes", status=2).err
    assert contents(home) == before
    assert "edited" in cards("list").out
    assert "pack-backups" in cards(command, "notes", "--force").err
    assert copies(home) == [card("Mine.")]


def test_an_edit_outlives_updates_of_other_files_and_holds_up_no_other_pack(cards, author, home):
    cards("add", author.pack({CARD: card("One."), OTHER: card("One.")}, at="a"))
    cards("add", author.pack({"agent-cards/z.md": card("One.")}, at="z", name="z"))
    (home / CARD).write_text(card("Mine."))
    author.pack({CARD: card("One."), OTHER: card("Two.")}, at="a")
    assert "kept your edit" in cards("update", "notes").err

    author.pack({CARD: card("Three."), OTHER: card("Two.")}, at="a")
    author.pack({"agent-cards/z.md": card("Three.")}, at="z", name="z")
    cards("update", "all", status=2)

    texts = [(home / path).read_text() for path in (CARD, OTHER, "agent-cards/z.md")]
    assert texts == [card("Mine."), card("Two."), card("Three.")]


def test_a_file_of_the_users_or_of_another_pack_is_taken_only_by_force(cards, project, author, home):
    project.write(f".fast-agent/{CARD}", card("Mine."))
    first, second = (author.pack({CARD: card(name)}, at=name, name=name) for name in ("first", "second"))

    assert "is there already" in cards("add", first, status=2).err
    cards("add", first, "--force")
    assert "belongs to the pack `first`" in cards("add", second, status=2).err
    cards("add", second, "--force")
    cards("remove", "first")

    assert (home / CARD).read_text() == card("second")
    assert copies(home) == [card("Mine."), card("first")]


def test_a_file_that_two_packs_share_stays_until_both_are_gone(cards, author, home):
    for name in "ab":
        cards("add", author.pack({"hooks/guard.py": ""}, at=name, name=name), "--yes")
    cards("remove", "a")
    assert (home / "hooks/guard.py").exists()
    cards("remove", "b")
    assert not (home / "hooks").exists()


def test_a_file_may_become_a_folder_and_back_and_keeps_its_mode(cards, author, home):
    cards("add", author.pack({"bin/run": "1"}), "--yes")
    for path in ("bin/run/main", "bin/run"):
        shutil.rmtree(author.root / "bin")
        (author.pack({path: "2"}) / path).chmod(0o755)
        cards("update", "notes", "--yes")
        assert (home / path).is_file()
        assert os.access(home / path, os.X_OK)


def test_a_folder_in_the_way_stops_even_force(cards, project, author):
    project.write(".fast-agent/data/mine.txt", "Mine.")
    assert "is a folder" in cards("add", author.pack({"data": ""}), "--yes", "--force", status=2).err


def test_a_pack_that_the_users_cards_need_is_removed_only_by_force(cards, project, author):
    cards("add", author.pack())
    project.card("boss", agents=["notes"])
    assert "no card is named `notes`" in cards("remove", "notes", status=2).err
    assert "removed notes" in cards("remove", "notes", "--force").err


def test_a_packs_default_gives_way_to_the_projects(cards, project, author):
    project.card("mine", default=True)
    assert "`mine` stays the default" in cards("add", author.pack({CARD: b"---\r\ndefault: yes # me\r\n---\r\nHi"})).err
    runtime = Runtime()
    assert (runtime.snapshot.start, runtime.diagnostics) == ("mine", [])
    assert "intact" in cards("list").out


def test_a_packs_config_lies_under_the_projects(cards, project, author):
    mine = {"default_model": "haiku", "mcp": {"targets": [{"name": "db", "command": "mine"}]}}
    project.write("fastagent.config.yaml", json.dumps(mine | {"permissions": {"deny": ["execute"]}}))
    theirs = {
        "defaultModel": "opus",
        "home": "elsewhere",
        "llm_retries": 7,
        "permissions": {"deny": ["fetch"]},
        "mcp": {"servers": {"db": {"url": "http://127.0.0.1:1"}, "docs": {"command": "docs"}}},
    }
    cards("add", author.pack({CARD: "---\nservers: [docs]\n---", "fast-agent.yaml": json.dumps(theirs)}), "--yes")
    cards("add", author.pack({"fast-agent.yaml": "mcp: {targets: ['b --x']}"}, at="b", name="b"), "--yes")

    snapshot = Runtime().snapshot
    config = snapshot.settings.config
    assert "notes" in snapshot.entries
    assert (config.default_model, config.llm_retries) == ("haiku", 7)
    assert set(config.permissions.deny) == {"fetch", "execute"}
    servers = {name: (server.command, server.url) for name, server in snapshot.settings.servers.items()}
    assert servers == {"db": ("mine", None), "docs": ("docs", None), "b": ("b", None)}


def test_a_packs_config_hides_neither_the_projects_mcp_json_nor_its_skills(cards, project, author):
    project.write(".mcp.json", json.dumps({"mcpServers": {"db": {"command": "mine"}}}))
    project.card("SKILL", folder=".claude/skills/mine", description="Mine.")
    config = "mcp: {servers: {db: theirs}}\nskills: {directories: [.fast-agent/more]}"
    cards("add", author.pack({"fast-agent.yaml": config, "more/theirs/SKILL.md": "---\ndescription: A\n---"}), "--yes")

    settings = Runtime().snapshot.settings
    assert (settings.servers["db"].command, settings.skills.keys()) == ("mine", {"mine", "theirs"})


def test_sync_reproduces_the_pinned_set_on_another_machine(cards, project, author, author_at, home, monkeypatch):
    author.pack({CARD: "---\nshell: true\n---\nPinned."}, at="p")
    author.commit()
    cards("add", f"{author.url}#main:p", "--yes")
    cards("add", "researcher", "--yes")
    author.pack({CARD: card("Later.")}, at="p")
    author.commit()
    laptop = author_at("laptop")
    monkeypatch.chdir(laptop.root)
    cards("add", "reviewer", "--yes")
    lock = laptop.write(".fast-agent/cards.lock", (home / "cards.lock").read_bytes())

    assert "not installed" in cards("list").out
    assert "error[consent-needed]" in cards("sync", status=2).err
    cards("sync", "--yes")

    assert Runtime().snapshot.digest == Runtime(workspace=project.root).snapshot.digest
    assert lock.read_bytes() == (home / "cards.lock").read_bytes()
    (lock.parent / CARD).unlink()
    assert "restored notes" in cards("sync").err
    assert "are those of cards.lock" in cards("sync").err


def test_sync_refuses_content_that_differs_and_installs_none_of_the_set(cards, author, home, contents):
    cards("add", "researcher", "--yes")
    cards("add", author.pack())
    lock = (home / "cards.lock").read_bytes()
    shutil.rmtree(home)
    home.mkdir()
    (home / "cards.lock").write_bytes(lock)
    author.pack({CARD: card("Swapped.")})

    assert "error[pack-differs]" in cards("sync", "--yes", "--force", status=2).err
    assert contents(home) == {"cards.lock": lock}


def test_a_pack_inside_the_workspace_moves_with_it(cards, project, home, tmp_path, monkeypatch):
    cards("new", "packs/helper")
    cards("add", "packs/helper")
    shutil.rmtree(home / "card-packs")
    monkeypatch.chdir(project.root.rename(tmp_path / "moved"))
    assert "installed helper" in cards("sync").err


@pytest.mark.parametrize("text", ["<<<<<<< HEAD", '{"packs": {"../x": {"source": ".", "hash": ""}}}', '{"version": 2}'])
def test_a_damaged_lock_is_named_and_left_alone(cards, project, author, text):
    lock = project.write(".fast-agent/cards.lock", text)
    cards("sync", status=2)
    cards("add", author.pack(), status=2)
    assert lock.read_text() == text


@pytest.mark.parametrize("config_is_edited", [False, True])
def test_a_pack_that_fast_agent_installed_is_ours_to_update(cards, project, author, home, config_is_edited):
    files = {CARD: card("One."), "fastagent.config.yaml": "llm_retries: 1"}
    author.pack(files, at="packs/notes")
    commit = author.commit()
    shutil.copytree(author.root / "packs/notes", home / "card-packs/notes")
    project.write(f".fast-agent/{CARD}", files[CARD])
    config = project.write(".fast-agent/fast-agent.yaml", f"llm_retries: {5 if config_is_edited else 1}")
    record = {
        "schema_version": 1,
        "installed_via": "marketplace",
        "source_origin": "remote",
        "name": "notes",
        "repo_url": author.url,
        "repo_ref": None,
        "repo_path": "packs/notes",
        "installed_commit": commit,
        "installed_files": [CARD, "fast-agent.yaml"],
    }
    file = project.write(".fast-agent/card-packs/notes/.card-pack-source.json", json.dumps(record))

    assert "intact" in cards("list").out
    cards("add", "researcher", "--yes")
    assert json.loads((home / "cards.lock").read_text())["packs"]["notes"]["commit"] == commit
    author.pack(files | {CARD: card("Two.")}, at="packs/notes")
    author.commit()
    cards("update", "notes", "--yes")

    assert (home / CARD).read_text() == card("Two.")
    assert config.exists() == config_is_edited
    record = json.loads(file.read_text())
    lines = (
        f"{each}\0{hashlib.sha256((home / each).read_bytes()).hexdigest()}\0" for each in record["installed_files"]
    )
    assert record["content_fingerprint"] == f"sha256:{hashlib.sha256(''.join(lines).encode()).hexdigest()}"


def test_a_readme_is_shown_before_and_after_installing(cards, author):
    folder = author.pack({CARD: card("One."), "README.md": "# Notes\n"})
    assert cards("readme", folder).out == "# Notes\n"
    cards("add", folder)
    assert cards("readme").out == "# Notes\n"
