from pathlib import Path

from cuecard.cli.options import Env
from cuecard.diagnostics import printable, short_path

_STARTER = Path(__file__).with_name("starter")


def init(env: Env = None) -> None:
    """Write starter files. They are an agent with a test, a ToolCard and a config. Overwrites nothing."""
    from cuecard.cards.files import Files, Inputs
    from cuecard.project.layout import CONFIG_NAMES
    from cuecard.project.settings import find_layout

    layout = find_layout(Path.cwd(), env, None, use_home=True)
    assert layout.home
    # A new config here would hide the one in use.
    config = layout.config_file(Inputs(Files()))
    for source in sorted(path for path in _STARTER.rglob("*") if path.is_file() and path.suffix != ".pyc"):
        target = layout.home / str(source.relative_to(_STARTER)).replace("dot-", ".")
        if config and source.name in CONFIG_NAMES:
            target = config.path
        if target.exists():
            print(printable(f"kept     {short_path(target)}"))
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(source.read_bytes())
        print(printable(f"created  {short_path(target)}"))
    flag = f" --env {env}" if env else ""
    print(f"\nSet a provider's key, such as ANTHROPIC_API_KEY or OPENAI_API_KEY, and run: cuecard go{flag}")
    print(f"Or try it with no key: cuecard go{flag} --model passthrough")
