import gc
import os
import sys

_WITHOUT_A_MODEL = frozenset(("--help", "-h", "--version", "--install-completion", "--show-completion"))


def main() -> None:
    arguments = sys.argv[1:]
    # Nearly all that imports make is kept, so looking for garbage among it is time lost.
    gc.set_threshold(100_000)
    # Looking for them reads the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    command = "go" if arguments and arguments[0].startswith("-") else next(iter(arguments), "")
    if command in ("go", "run") and _WITHOUT_A_MODEL.isdisjoint(arguments):
        from cuecard.models.worker import head_start

        head_start(arguments)

    from cuecard.cli.main import run

    status = run(arguments)
    # Taking every library apart is most of an exit. But the code of a card may count on it to close its files.
    if any(name.startswith("cuecard_code_") for name in list(sys.modules)):
        gc.unfreeze()
    else:
        gc.collect()
        gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    main()
