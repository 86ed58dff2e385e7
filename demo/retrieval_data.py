"""This module writes `documents/`: the topics of Python's own help, each as a Markdown file."""

from pathlib import Path
from pydoc_data.topics import topics


def write(folder: Path) -> None:
    documents = folder / "documents"
    documents.mkdir(parents=True, exist_ok=True)
    for name, text in topics.items():
        (documents / f"{name}.md").write_text(text, "utf-8")
