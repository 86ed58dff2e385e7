"""This module lays out the nodes of a trie, and keeps each node's children in order.

The children form a doubly linked list, either by falling count or with the newest first. In the
order by count, neighbours with the same count form a *run*, which knows its two ends. So a child
whose count changes passes any number of others in one move.
"""

from tokmill.base.array_types import I32, I64
from tokmill.jit.arrays import Bundle
from tokmill.jit.kernel import inlined, kernel

# A node is the index of its first field in `Nodes.fields`, and node 0 stands for none. These are
# the offsets of its fields.
PARENT = 0
TOKEN = 1
SAME_BUCKET = 2  # the next node in its bucket of the trie's hash table, or the next free node
COUNT = 3  # how often its string occurs
FIRST_PENDING = 4  # the ends of the list of occurrences that have not gone on to its children
LAST_PENDING = 5
CHILDREN_COUNT = 6  # the sum of its children's counts
FIRST_CHILD = 7
LAST_CHILD = 8
AHEAD = 9  # the sibling before it
BEHIND = 10  # the sibling after it
RUN = 11
NODE_SIZE = 12

# A run is the index in `Nodes.runs` that holds its first node, or *head*. Its last node is at the
# offset _TAIL. A free run has the next free run in place of its head.
_TAIL = 1
RUN_SIZE = 2

# These are the indices of `Nodes.run_state`.
RUNS_END = 0  # where the part of `Nodes.runs` that has never been used starts
FREE_RUN = 1  # the first free run, or 0


class Nodes(Bundle):
    fields: I32
    runs: I32  # It has room for one run for each node.
    run_state: I64


@inlined
def take_out(fields: I32, node: int) -> None:
    parent, ahead, behind = fields[node + PARENT], fields[node + AHEAD], fields[node + BEHIND]
    fields[ahead + BEHIND if ahead else parent + FIRST_CHILD] = behind
    fields[behind + AHEAD if behind else parent + LAST_CHILD] = ahead


@inlined
def put_behind(fields: I32, node: int, ahead: int) -> None:
    """`ahead` is 0 for the first place."""
    parent = fields[node + PARENT]
    from_ahead = ahead + BEHIND if ahead else parent + FIRST_CHILD
    behind = fields[from_ahead]
    fields[node + AHEAD], fields[node + BEHIND] = ahead, behind
    fields[from_ahead] = fields[behind + AHEAD if behind else parent + LAST_CHILD] = node


@kernel
def unlink(nodes: Nodes, node: int) -> None:
    fields, runs = nodes.fields, nodes.runs
    run, ahead, behind = fields[node + RUN], fields[node + AHEAD], fields[node + BEHIND]
    take_out(fields, node)
    if runs[run] == runs[run + _TAIL]:
        runs[run], nodes.run_state[FREE_RUN] = nodes.run_state[FREE_RUN], run
    elif runs[run] == node:
        runs[run] = behind
    elif runs[run + _TAIL] == node:
        runs[run + _TAIL] = ahead


@kernel
def link_behind(nodes: Nodes, node: int, ahead: int) -> None:
    """`ahead` is the tail of a run, or 0 for the first place."""
    fields, runs, state = nodes.fields, nodes.runs, nodes.run_state
    put_behind(fields, node, ahead)
    count, behind = fields[node + COUNT], fields[node + BEHIND]
    if fields[ahead + COUNT] == count:  # node 0 has the count 0
        run = fields[ahead + RUN]
        runs[run + _TAIL] = node
    elif fields[behind + COUNT] == count:
        run = fields[behind + RUN]
        runs[run] = node
    else:
        run = state[FREE_RUN]
        if run:
            state[FREE_RUN] = runs[run]
        else:
            run = state[RUNS_END]
            state[RUNS_END] += RUN_SIZE
        runs[run] = runs[run + _TAIL] = node
    fields[node + RUN] = run


@inlined
def count_up(nodes: Nodes, node: int) -> None:
    """On reaching the count of the sibling just ahead, it passes all that have that count."""
    fields = nodes.fields
    ahead = fields[node + AHEAD]
    fields[node + COUNT] += 1
    if ahead and fields[ahead + COUNT] <= fields[node + COUNT]:
        ahead = fields[nodes.runs[fields[ahead + RUN]] + AHEAD]
    elif nodes.runs[fields[node + RUN] + _TAIL] == node:
        return  # it was alone in its run, and still is
    unlink(nodes, node)
    link_behind(nodes, node, ahead)


@kernel
def count_down(nodes: Nodes, node: int) -> None:
    """It goes behind the siblings that had its count. At 0 it leaves the list."""
    fields = nodes.fields
    fields[node + COUNT] -= 1
    tail = nodes.runs[fields[node + RUN] + _TAIL]
    ahead = fields[node + AHEAD] if tail == node else tail
    unlink(nodes, node)
    if fields[node + COUNT]:
        link_behind(nodes, node, ahead)
