import gzip
import io
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cuecard.errors import CardError
from cuecard.packs.sources import inner_path, parse_source

CARD = "agent-cards/notes.md"


def saying(text):
    return {CARD: f"---\n---\n{text}"}


def lock_of(home):
    return json.loads((home / "cards.lock").read_text())["packs"]


@pytest.mark.parametrize(
    ("ref", "form"), [("v1", "url"), ("old", "options"), ("commit", "url"), ("short", "url"), ("v1", "path")]
)
def test_a_git_source_takes_a_ref_and_a_subfolder(cards, author, home, ref, form):
    author.pack(saying("First."), at="packs/notes")
    commit = author.commit()
    author.git("tag", "--annotate", "--message=One", "v1")
    author.git("branch", "old")
    author.pack(saying("Second."), at="packs/notes")
    author.commit()
    ref = {"commit": commit, "short": commit[:8]}.get(ref, ref)

    if form == "options":
        cards("add", author.url, "--ref", ref, "--path", "packs/notes")
    else:
        cards("add", f"{author.url if form == 'url' else author.root}#{ref}:packs/notes")

    assert (home / CARD).read_text().endswith("First.")
    assert lock_of(home)["notes"]["commit"] == commit


def test_a_repository_on_a_plain_web_server_installs(cards, author, author_at, site, home):
    (work := author_at("work")).pack()
    commit = work.commit()
    work.git("clone", "--bare", ".", author.root / "notes.git")
    work.git("-C", author.root / "notes.git", "update-server-info")

    cards("add", f"{site.url}/notes.git")

    assert lock_of(home)["notes"]["commit"] == commit


def test_a_folder_is_taken_as_it_is_and_pinned_to_a_commit_only_when_clean(cards, author, home):
    folder = author.pack(at="notes")
    commit = author.commit()
    cards("add", folder)
    assert lock_of(home)["notes"]["commit"] == commit

    author.pack(saying("Unsaved."), at="notes")
    cards("update", "notes")

    assert (home / CARD).read_text().endswith("Unsaved.")
    assert "commit" not in lock_of(home)["notes"]


@pytest.mark.parametrize(
    ("kind", "wrapped"), [("zip", True), ("zip", False), ("gztar", True), ("xztar", False), ("bztar", True)]
)
def test_an_archive_installs_from_disk_and_from_a_url_like_its_folder(cards, author, site, home, kind, wrapped):
    folder = author.pack(at="notes-1.0")
    inside = (author.root, folder.name) if wrapped else (folder,)
    archive = Path(shutil.make_archive(author.root / "pack", kind, *inside))
    hashes = set()

    for source in (folder, archive, f"{site.url}/{archive.name}"):
        cards("add", source, "--force")
        hashes.add(lock_of(home)["notes"]["hash"])

    assert len(hashes) == 1


def test_the_published_registry_installs_by_name_with_no_options(cards, cuecard, author_at, home):
    published = author_at("github/fast-agent-ai/card-packs")
    files = {
        "agent-cards/dev.md": "---\nmodel: $system.default\ndefault: true\nfunction_tools: [../api/main.py:ask]\n---\n"
        "{{file:.fast-agent/agent-cards/shared/_rules.md}}",
        "agent-cards/shared/_rules.md": "Be terse.",
        "api/main.py": "from . import parts\ndef ask(): ...",
        "api/parts.py": "",
        "api/__init__.py": "",
        "fast-agent.yaml": "default_model: $system.default\ngit_aware: true\nmodel_references: {system: {x: haiku}}\n"
        "mcp:\n  targets:\n  - {name: docs, target: 'http://127.0.0.1:1/mcp'}",
    }
    published.pack(files, at="packs/dev", name="dev", schema_version=2, plugins={"required": ["peek"]})
    entry = {"repo_url": "https://github.com/fast-agent-ai/card-packs", "repo_ref": "main", "repo_path": "packs/dev"}
    index = {"entries": [{"name": "dev", **entry}], "command_plugins": [{"name": "peek", **entry}]}
    published.write("marketplace.json", json.dumps(index))
    published.commit()

    assert "`peek`" in cards("add", "dev", "--yes").err

    assert "Be terse." in cuecard("show", "dev", "--model", "passthrough").out
    assert "peek" not in cards("search").out
    cards("remove", "dev")
    cards("add", "https://github.com/fast-agent-ai/card-packs/tree/main/packs/dev", "--yes")
    assert (home / "api/parts.py").exists()


@pytest.mark.parametrize(
    ("form", "index"),
    [
        ("folder", [{"id": "notes", "path": "packs/notes"}]),
        ("file", {"card_packs": [{"directory": "packs/notes/"}]}),
        ("git", {"plugins": ["junk", {"name": "nowhere"}, {"path": "../x"}, {"slug": "notes", "dir": "packs/notes"}]}),
        ("web file", {"notes": {"repo_path": "./packs/notes/card-pack.yaml"}}),
        ("web folder", {"entries": [{"title": "notes", "location": "packs/notes"}]}),
    ],
)
def test_every_shape_of_registry_is_read_wherever_it_lies(cards, author, site, home, index, form):
    author.pack(at="packs/notes")
    file = author.write(".claude-plugin/marketplace.json", b"\xef\xbb\xbf" + json.dumps(index).encode())
    if form == "git":
        author.commit()
    served = f"{site.url}/.claude-plugin/marketplace.json"
    places = {"folder": author.root, "file": file, "git": author.url, "web file": served, "web folder": site.url}

    cards("--registry", places[form], "add", "Notes")

    assert (home / CARD).exists()


def test_configured_registries_come_before_the_bundled_one(cards, project, author, home):
    author.pack(at="mine")
    author.write("marketplace.json", json.dumps([{"name": "coder", "path": "mine", "summary": "Our own"}]))
    project.config(cards={"marketplace_urls": [str(author.root)]})

    found = cards("search", "own").out
    cards("add", "1")

    assert "Our own" in found
    assert "reviewer" not in found
    assert (home / "card-packs/coder" / CARD).exists()


def test_a_remote_registry_cannot_point_at_a_local_folder(cards, author, site, home):
    author.write("marketplace.json", json.dumps([{"name": "notes", "repo": author.pack(at="x").as_uri()}]))
    assert "a folder of this machine" in cards("add", "notes", "--registry", site.url, status=2).err
    assert not home.exists()


@pytest.mark.parametrize(
    "entry",
    [
        {"repo": "--upload-pack=touch ran", "ref": "main"},
        {"repo": "ext::sh -c touch% ran"},
        {"repo": "ssh://-oProxyCommand=false/x"},
        {"repo": "file://ada:hunter2@/x.git"},
        {"path": "x", "ref": "--upload-pack=touch ran"},
        {"path": "x", "ref": "main:refs/heads/other"},
        {"path": "../x"},
    ],
)
def test_a_url_or_ref_that_git_could_misread_is_refused(cards, author, entry):
    author.write("marketplace.json", json.dumps([{"name": "notes", **entry}]))
    said = cards("add", "notes", "--registry", author.root, status=2).err
    assert "error[bad-source]" in said or "error[pack-path]" in said
    assert "hunter2" not in said


@pytest.mark.parametrize("path", ["../outside.txt", "/outside.txt", "a/../../outside.txt", "..\\outside.txt", "~/x"])
def test_a_manifest_cannot_name_a_file_outside_the_pack(cards, author, home, path):
    author.write("outside.txt", "private")
    assert "does not stay inside" in cards("add", author.pack(at="p", install={"files": [path]}), status=2).err
    assert not home.exists()


@pytest.mark.parametrize("form", ["folder", "git", "archive"])
def test_links_are_followed_inside_the_pack_and_no_further(cards, author, home, form):
    outside = author.write("outside.txt", "private")
    folder = author.pack(at="p", install={"agent_cards": [CARD], "files": ["linked.txt"]})
    (folder / "unlisted").symlink_to(outside)

    def source(target):
        (folder / "linked.txt").unlink(missing_ok=True)
        (folder / "linked.txt").symlink_to(target)
        if form == "git":
            return f"{author.url}#{author.commit()}:p"
        return shutil.make_archive(author.root / "p", "tar", folder) if form == "archive" else folder

    assert "behind a link" in cards("add", source("../outside.txt"), "--yes", status=2).err
    cards("add", source(CARD), "--yes")

    assert (home / "linked.txt").read_text().endswith("Take notes.")
    assert not any(path.is_symlink() or path.name == "unlisted" for path in home.rglob("*"))


def test_an_archive_member_cannot_leave_the_pack(cards, author):
    with tarfile.open(author.root / "p.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../escaped"), io.BytesIO())
    assert "does not stay inside" in cards("add", author.root / "p.tar", status=2).err


@pytest.mark.parametrize("name", ["x" * 256, "README.md/inner", ".card-pack-source.json/x.md"])
def test_a_file_that_could_not_be_written_is_refused_beforehand(cards, author, home, name):
    with zipfile.ZipFile(author.root / "p.zip", "w") as archive:
        archive.writestr("card-pack.yaml", json.dumps({"name": "p", "install": {"agent_cards": [name]}}))
        for path in (name, "README.md"):
            archive.writestr(path, "")
    cards("add", author.root / "p.zip", "--yes", status=2)
    assert not home.exists()


def test_nothing_is_written_through_a_link_that_leaves_the_environment_folder(cards, author, author_at, home):
    home.mkdir()
    (home / "agent-cards").symlink_to(elsewhere := author_at("elsewhere").root)
    assert "outside the environment folder" in cards("add", author.pack(), status=2).err
    assert not list(elsewhere.iterdir())


def test_an_authors_own_secrets_are_not_copied(cards, author, home, contents):
    for name in (".env", "fastagent.secrets.yaml", ".git/config", "docs/guide.md"):
        author.write(name, "x")
    cards("add", author.pack())
    kept = {".card-pack-source.json", "card-pack.yaml", CARD, "docs/guide.md"}
    assert contents(home / "card-packs/notes").keys() == kept


def test_packs_past_a_limit_are_refused_before_they_are_read(cards, author):
    with open(author.pack(at="big") / "data", "wb") as file:
        file.truncate(2**32)
    with zipfile.ZipFile(author.root / "many.zip", "w") as archive:
        for number in range(10_001):
            archive.writestr(str(number), "")

    (header := tarfile.TarInfo()).type, header.size = tarfile.GNUTYPE_LONGNAME, 2**32
    author.write("bomb.tgz", gzip.compress(header.tobuf()) + gzip.compress(bytes(2**20)) * 4096)

    assert "100 MiB" in cards("add", author.root / "bomb.tgz", status=2).err
    assert "100 MiB" in cards("add", author.root / "big", status=2).err
    assert "10,000 files" in cards("add", author.root / "many.zip", status=2).err


def test_each_way_to_miss_a_pack_names_its_cause(cards, author, site, home):
    author.pack(at="packs/notes")
    author.pack(at="packs/short", install={"files": ["hooks/guard.py"]})
    author.write("cut.zip", "PK")
    author.write("marketplace.json", "{")
    author.commit()

    assert "--path packs/notes" in cards("add", author.url, status=2).err
    assert "nope" in cards("add", f"{author.url}#nope", status=1).err
    assert "lists `hooks/guard.py`" in cards("add", author.root / "packs/short", status=2).err
    assert "cannot be unpacked" in cards("add", author.root / "cut.zip", status=2).err
    assert "404" in cards("add", f"{site.url}/gone.zip", status=1).err
    assert "not valid JSON" in cards("search", "--registry", site.url, status=2).err
    assert "did you mean `coder`" in cards("add", "codr", "--registry", "bundled:", status=2).err
    assert not home.exists()


def test_a_manifest_saved_on_windows_reads_the_same(cards, author, home):
    author.pack()
    author.write(
        "card-pack.yaml",
        b"\xef\xbb\xbfName: notes\r\nversion: 1.10\r\ninstall:\r\n  agent_cards:\r\n  - agent-cards\\notes.md\r\n",
    )
    cards("add", author.root)
    assert "1.10" in cards("list").out
    assert (home / CARD).exists()


PIECES = st.lists(st.sampled_from(["a", "b.git", ".", "..", "/", "\\", "-", "#", ":", "@", "https://", "\n", "~"]))


@given(PIECES.map("".join))
def test_any_text_is_refused_or_is_a_source_that_reads_back_the_same(text):
    workspace = Path("/workspace")
    try:
        source = parse_source(text, workspace)
    except CardError:
        return
    assert not any(part.startswith("-") for part in (source.location, source.ref))
    assert parse_source(str(source), workspace) == source


@given(PIECES.map("".join))
def test_any_path_is_refused_or_stays_inside(text):
    try:
        path = Path(inner_path(text))
    except CardError:
        return
    assert path.parts
    assert not path.is_absolute()
    assert ".." not in path.parts
