import importlib
from pathlib import Path

import click

from benchmarks.harness import Unavailable


def find_suites() -> list[str]:
    """Name the modules that define `run`. They are only read, since some are heavy to import."""
    modules = Path(__file__).parent.glob("*.py")
    return sorted(path.stem for path in modules if "\ndef run(" in path.read_text())


SUITES = find_suites()


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(SUITES))
@click.option(
    "--samples",
    default=5,
    show_default=True,
    help="How often each thing is timed. The tables give the median.",
)
def main(suites: tuple[str, ...], samples: int) -> None:
    """Run these suites, or all. The machine should be idle."""
    for name in suites or SUITES:
        try:
            importlib.import_module(f"benchmarks.{name}").run(samples)
        except Unavailable as reason:
            print(f"\nSkipped {name}: {reason}.")


if __name__ == "__main__":
    main()
