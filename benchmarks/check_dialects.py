"""`cuecard check` on other tools' agent files, beside a bare ruamel.yaml parse of their front matter."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import duration, median_seconds, table, write_between_markers

SENTENCE = "Reviews a change for faults in logic, naming and tests, and says how to mend each one. "
BODY = f"## Method\n\n{SENTENCE}\n- Read the code.\n- Keep {{{{braces}}}} and ${{VARIABLES}} as they are.\n\n" * 40
EXAMPLE = r'<example>Context: a bug\nuser: "Look at this"\nassistant: "I will."</example>'
FIELDS = {
    ".claude/agents": "tools: Read, Write, Edit, Bash, Grep, Glob, WebSearch\nmodel: sonnet\ncolor: blue",
    ".github/agents": "tools: ['search/codebase', 'edit/editFiles', 'web/fetch', 'problems', 'github/*']\n"
    "model: Claude Sonnet 4.5",
    ".opencode/agents": "mode: subagent\ntemperature: 0.1\npermission:\n  edit: deny\n  bash:\n"
    '    "*": ask\n    "git diff*": allow\n    "git push*": deny\n  webfetch: allow',
    ".gemini/agents": "tools:\n  - read_file\n  - grep_search\n  - glob\n  - run_shell_command\n  - google_web_search\n"
    "model: gemini-3-pro-preview\ntemperature: 0.2\nmax_turns: 20",
}
BARE_PARSE = """
from pathlib import Path
from ruamel.yaml import YAML, YAMLError
yaml = YAML(typ="safe")
for path in Path().glob(".*/agents/*.md"):
    try:
        yaml.load(path.read_text().split("---\\n", 2)[1])
    except YAMLError:
        pass
"""


def write_files(root: Path, count: int) -> None:
    for number in range(count):
        folder, fields = list(FIELDS.items())[number % len(FIELDS)]
        # One Claude Code file in sixteen is not valid YAML, as among public ones.
        description = SENTENCE * 2 + (EXAMPLE * 4 if number % 64 == 0 else "")
        (root / folder).mkdir(parents=True, exist_ok=True)
        text = f"---\nname: agent-{number}\ndescription: {description}\n{fields}\n---\n{BODY}"
        (root / folder / f"agent-{number}.md").write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=2000)
    parser.add_argument("--write", action="store_true", help="put the table in docs/dialects.md")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        write_files(Path(root), options.files)

        def run(*arguments: str) -> bytes:
            return subprocess.run([sys.executable, *arguments], cwd=root, check=True, capture_output=True).stdout

        check = ("-m", "cuecard", "check", "--noenv", *FIELDS)
        assert len(json.loads(run(*check, "--format", "json"))["cards"]) == options.files
        ours, bare = median_seconds(lambda: run(*check)), median_seconds(lambda: run("-c", BARE_PARSE))
    row = (f"{options.files:,}", duration(ours), duration(bare), f"{ours / bare:.2f}")
    print(text := table(("Files", "`cuecard check`", "ruamel.yaml", "Ratio"), [row]))
    if options.write:
        write_between_markers(Path(__file__).parents[1] / "docs" / "dialects.md", "check_dialects", text)


if __name__ == "__main__":
    main()
