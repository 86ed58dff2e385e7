import json
import os
import subprocess
import sys
import tomllib
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.files import write_parquet
from tests.installed.environments import users_requirements
from tests.oracles import ROOT
from tests.source_code import imports_of


def test_no_extra_pins_or_caps_what_tokmill_imports():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    imported = {canonicalize_name(one.name) for one in users_requirements()}
    for requirement in users_requirements():
        assert [bound.operator for bound in requirement.specifier] == [">="], requirement
    for requirement in map(Requirement, [*extras["dev"], *extras["bench"]]):
        assert canonicalize_name(requirement.name) not in imported


def test_every_package_that_is_imported_is_required():
    required = {canonicalize_name(one.name) for one in users_requirements()} | {"distributed"}
    imported = {
        name.partition(".")[0] for top in ("pipeline", "jobs") for name in imports_of(ROOT / top)
    }
    owners = metadata.packages_distributions()
    for name in imported - sys.stdlib_module_names - {"tokmill", "tokmill_jobs"}:
        assert required & set(map(canonicalize_name, owners[name])), name


def test_help_imports_neither_numba_nor_pyarrow():
    for arguments in ([], ["count"], ["chat"]):
        command = [sys.executable, "-X", "importtime", "-m", "tokmill_jobs", *arguments, "--help"]
        ran = subprocess.run(command, capture_output=True, text=True, check=True)
        imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
        assert "click" in imported
        assert not imported & {"numba", "pyarrow", "numpy"}


def required_by(name, found):
    for requirement in map(Requirement, metadata.requires(name) or []):
        is_needed = not requirement.marker or requirement.marker.evaluate({"extra": ""})
        if is_needed and requirement.name not in found:
            found[requirement.name] = metadata.distribution(requirement.name)
            required_by(requirement.name, found)
    return found


def test_the_wheel_counts_with_no_extras_and_no_network(tmp_path):
    """It is unpacked beside links to its own dependencies, and to nothing else."""
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    site = tmp_path / "site"
    subprocess.run(
        [sys.executable, "-m", "zipfile", "-e", next(tmp_path.glob("*.whl")), site], check=True
    )
    assert list(site.glob("*.dist-info/licenses/**/NOTICE"))
    for distribution in required_by("tokmill", {}).values():
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(distribution.locate_file(top))
    write_parquet(tmp_path / "a.parquet", {"text": ["hello world"]})
    code = """if True:
        import sys
        def no_network(event, _):
            assert event not in ("socket.connect", "socket.getaddrinfo")
        sys.addaudithook(no_network)
        from tokmill_jobs.cli import main
        main()
    """

    def run(*arguments):
        command, env = (
            [sys.executable, "-S", "-c", code, *arguments],
            os.environ | {"PYTHONPATH": str(site)},
        )
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    assert (
        json.loads(run("count", "a.parquet", "--json", "-o", "out").stdout)["totals"]["tokens"] == 2
    )
    assert "`report` extra" in run("report", "out").stderr
    assert "`dask` extra" in run("count", "a.parquet", "--scheduler", "tcp://127.0.0.1:1").stderr
