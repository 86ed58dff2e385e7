"""Every document in a folder is read, or is named in a warning with the true cause."""

import pytest

from tests.files import by_key, write_bytes


@pytest.fixture
def read(tokmill_cli, tmp_path, monkeypatch):
    """This returns the names of the files that `count` reads, and its warnings."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        ran = tokmill_cli("count", *arguments, "--group-by=_file", "--json")
        return {name for (name,) in by_key(ran.summary)}, ran.stderr

    return run


def write_documents(folder, *names):
    for name in names:
        write_bytes(folder / name, name.encode())


@pytest.mark.parametrize("given", ["site", "site/**/*.md"])
def test_documents_below_an_underscore_are_read(read, tmp_path, given):
    documents = {"a.md", "_posts/b.md", "guide/_index.md", "_docs/_deep/_c.md"}
    own_files = ["_SUCCESS", "_temporary/d.md", "_state/e.md", ".git/f.md", "_data/menu.csv"]
    write_documents(tmp_path / "site", *documents, *own_files, "_site/a.md", "guide/_build/a.md")
    names, warnings = read(given)
    assert names == documents
    (warning,) = warnings.splitlines()
    assert warning.endswith("a build makes: _site/, guide/_build/")


def test_a_site_that_has_only_posts(read, tmp_path):
    write_documents(tmp_path / "site", "README.md", "_posts/a.md")
    assert read("site")[0] == {"_posts/a.md"}


def test_plain_text_below_an_underscore_is_read_only_by_a_pattern(read, tmp_path):
    write_documents(tmp_path / "in", "a.txt", "_old/b.txt", "__init__.py")
    names, warnings = read("in")
    assert names == {"a.txt"}
    assert "starts with _ (to read them, give their paths): _old/b.txt" in warnings
    assert read("in/**/*.txt") == ({"a.txt", "_old/b.txt"}, "")
    assert read("in/**/*.py", "--input-format=text") == ({"__init__.py"}, "")


def test_settings_do_not_displace_documents(read, tmp_path):
    write_documents(tmp_path / "site", "a.md", "b.md", "README.md", "CHANGELOG.md")
    write_bytes(tmp_path / "site/package.json", b'{"name": "site"}')
    write_bytes(tmp_path / "site/sidebars.json", b'{\r\n  "docs": [{"text": "a"}]\r\n}')
    names, warnings = read("site")
    assert names == {"a.md", "b.md"}
    assert "only describe the data: CHANGELOG.md, README.md, package.json" in warnings
    assert "not that of the data: sidebars.json" in warnings


@pytest.mark.parametrize("table", [b'[\n{"text": "a"}\n]', b'{"text": "a"}\n{"text": "b"}\n'])
def test_a_table_displaces_documents_and_says_so(read, tmp_path, table):
    write_documents(tmp_path / "in", "a.md", "b.md")
    write_bytes(tmp_path / "in/rows.json", table)
    names, warnings = read("in")
    assert names == {"rows.json"}
    assert "'FOLDER/**/*.md'): a.md, b.md" in warnings


def test_a_folder_with_only_a_readme(tokmill_cli, tmp_path):
    write_documents(tmp_path, "README.md")
    tokmill_cli("count", tmp_path).refused(2, "only describe the data: README.md")
