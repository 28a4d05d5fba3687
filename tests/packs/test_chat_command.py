from contextlib import closing

from support.terminal import ENTER, ESC, Terminal


def test_a_pack_is_agreed_to_used_and_removed_without_leaving_the_chat(project, author, home):
    project.card("mine", default=True)
    author.pack({"agent-cards/notes.md": "---\nshell: true\n---\nTake notes."})

    def answer(keys):
        chat.enter(f"/cards add {author.root}")
        chat.sees("Enter · Ctrl-D declines")
        chat.type(keys)
        chat.until(lambda: "Ctrl-D declines" not in chat.text)
        chat.idle()

    with closing(Terminal("go", "--model", "passthrough", cwd=project.root)) as chat:
        chat.idle()
        answer(ESC)
        assert "shell: true" in chat.text
        assert not (home / "cards.lock").exists()

        answer(f"yes{ENTER}")
        chat.sees("installed notes", "notes: added")
        chat.enter("/cards", then="intact")
        chat.enter("/cards remove notes", then="notes: removed")
        chat.enter("/cards remove", then="takes one pack")
        assert chat.text.count("notes: added") == 1
