"""Installing packs beside copying their files: `python benchmarks/packs.py`. Rewrites the table in docs/packs.md."""

import json
import shutil
import tempfile
import timeit
from pathlib import Path

from timing import duration, median_seconds, table, write_between_markers

from cuecard.packs.manager import Packs
from cuecard.project.layout import Layout
from cuecard.project.pack_changes import settled_revision


def write_pack(folder: Path, size: int) -> None:
    """One file in ten is a card; the others are code."""
    cards = {f"agent-cards/c{number}.md": f"---\nshell: true\n---\nAgent {number}." for number in range(size // 10)}
    code = {f"lib/{number // 100}/m{number}.py": f"x = {number}\n" * 100 for number in range(size - len(cards) - 1)}
    manifest = {"name": "big", "install": {"agent_cards": list(cards), "files": list(code)}}
    for path, text in (cards | code | {"card-pack.yaml": json.dumps(manifest)}).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


def measure(size: int, scratch: Path) -> list[str]:
    write_pack(source := scratch / "pack", size)
    runs = 3 if size > 1000 else 5
    projects = [Path(tempfile.mkdtemp(dir=scratch)) for _ in range(runs)]

    def each_project(change) -> float:
        waiting = iter(projects)

        def work() -> None:
            with Packs(Layout(root := next(waiting), root / ".fast-agent")) as packs:
                change(packs).apply()

        return median_seconds(work, runs)

    def copy_twice() -> None:
        for _ in range(2):
            shutil.copytree(source, tempfile.mkdtemp(dir=scratch), dirs_exist_ok=True)

    add = each_project(lambda packs: packs.add(*packs.find(str(source))))
    (source / "lib/0/m0.py").write_text("x = 'changed'")
    update = each_project(lambda packs: packs.update("big"))
    remove = each_project(lambda packs: packs.remove("big"))
    return [f"{size:,}", *map(duration, (add, update, remove, median_seconds(copy_twice, runs)))]


def main() -> None:
    rows = []
    for size in (10, 100, 1000, 10_000):
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(measure(size, Path(scratch)))
    idle = timeit.timeit(lambda: settled_revision(Path(scratch)), number=10_000) / 10_000
    text = table(("Files", "Add", "Update one file", "Remove", "`copytree` twice"), rows)
    text += (
        f"\n\nIn a project with no packs, a scan of the cards spends {idle * 1e6:.0f} µs looking for a change of packs."
    )
    print(text)
    write_between_markers(Path(__file__).parents[1] / "docs/packs.md", "benchmark", text)


if __name__ == "__main__":
    main()
