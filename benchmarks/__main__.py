import importlib
from pathlib import Path

import click

from benchmarks.harness import Unavailable

SUITES = sorted(
    path.stem for path in Path(__file__).parent.glob("*.py") if "\ndef run(" in path.read_text()
)


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(SUITES))
@click.option("--samples", default=5, show_default=True, help="Of which the median is taken.")
def main(suites: tuple[str, ...], samples: int) -> None:
    """Run these suites, or all. The machine should be idle."""
    for name in suites or SUITES:
        try:
            importlib.import_module(f"benchmarks.{name}").run(samples)
        except Unavailable as lack:
            print(f"\nSkipped {name}: {lack}.")


main()
