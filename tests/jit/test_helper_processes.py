"""Helper processes share the compiler's work, and their failures cost only time."""

import os
import time

import pytest

from tokmill.jit.compiling import helper_processes


def pid_once_two_have_met(folder):
    """Return the process id once a second process has called this too.

    So two of these tasks cannot both run in one process.
    """
    (folder / str(os.getpid())).touch()
    deadline = time.monotonic() + 120
    while len(list(folder.iterdir())) < 2 and time.monotonic() < deadline:
        time.sleep(0.01)
    return os.getpid()


def crash_unless_in_parent(parent_pid, folder):
    pid = pid_once_two_have_met(folder)
    if pid != parent_pid:
        os._exit(1)
    return pid


@pytest.fixture
def one_new_helper(monkeypatch):
    monkeypatch.setattr(helper_processes, "_MEMORY_LIMIT_FILES", [])
    monkeypatch.setattr(helper_processes, "usable_cores", lambda: 2)
    monkeypatch.setattr(helper_processes, "_pool_by_pid", {})
    helper_processes.start_for(2)


def test_tasks_are_shared_except_for_those_that_cannot_be_sent(one_new_helper, tmp_path):
    shared = helper_processes.CompilerTask(pid_once_two_have_met, (tmp_path,))
    unsendable = helper_processes.CompilerTask(lambda: os.getpid(), (), can_be_sent=False)
    steps = []
    first, second, third = helper_processes.run_all([shared, shared, unsendable], steps.append)
    assert first != second
    assert third == os.getpid()
    assert sum(steps) >= 2  # the helper's thread may not have reported the last one yet


def test_what_a_helper_fails_to_do_is_done_here(one_new_helper, tmp_path):
    tasks = [helper_processes.CompilerTask(crash_unless_in_parent, (os.getpid(), tmp_path))] * 3
    assert helper_processes.run_all(tasks, lambda done: None) == [os.getpid()] * 3
    assert len(list(tmp_path.iterdir())) == 2


def test_an_error_is_raised_here_whichever_process_met_it(one_new_helper):
    with pytest.raises(ValueError, match="invalid literal"):
        helper_processes.run_all(
            [helper_processes.CompilerTask(int, ("x",))] * 2, lambda done: None
        )


@pytest.mark.parametrize(
    ("memory_limit", "helper_count"),
    [(256 << 20, 0), (1 << 30, 1), (2 << 30, 5), (1 << 62, 11), ("max", 11)],
)
def test_a_container_on_a_large_host_starts_the_helpers_that_fit(
    monkeypatch, tmp_path, memory_limit, helper_count
):
    (tmp_path / "memory.max").write_text(f"{memory_limit}\n")
    monkeypatch.setattr(
        helper_processes, "_MEMORY_LIMIT_FILES", [tmp_path / "memory.max", tmp_path / "absent"]
    )
    monkeypatch.setattr(helper_processes, "usable_cores", lambda: 64)
    assert helper_processes.helpers_for(tasks=320) == helper_count
