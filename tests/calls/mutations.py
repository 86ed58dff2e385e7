"""These functions change a log's rows at random, as a new version of its tool might.

Each takes a random generator, the rows, and the places of their figures, and changes the rows.
A *place* is the keys and indices that lead to a value, starting with the number of its row.
"""

import json
import re

HUGE = 900_000_000
NEW_FIGURES = [
    {"side_tokens": HUGE},
    {"sideInputTokens": str(HUGE)},
    {"side_cost_usd": 5000.5},
    {"spent": {"tokens_in": HUGE, "tokens_out": 60_000}},
    {"retries": [{"attempt": 1, "usage": {"input": HUGE}}]},
    {"raw": json.dumps({"usage": {"prompt_tokens": HUGE}})},
]
_LOOKS_LIKE_A_FIGURE = re.compile("token|usage|cost|spend", re.IGNORECASE)


def value_at(rows, place):
    value = rows
    for step in place:
        value = value[step]
    return value


def path_of(rows, place):
    """Spell a place as the search does. A pair of `key` and `value` is one key."""
    path = ""
    for length in range(2, len(place) + 1):
        parent = value_at(rows, place[: length - 1])
        step = place[length - 1]
        if isinstance(parent, list):
            path += "[]"
        else:
            path += f".{parent['key'] if _is_pair(parent) and step == 'value' else step}"
    return path


def places_of_figures(rows):
    """Return the places of the numbers above zero that any reader would take for usage."""
    return [
        place
        for place in _places_of_leaves(rows, ())
        if _is_positive(value_at(rows, place)) and _LOOKS_LIKE_A_FIGURE.search(path_of(rows, place))
    ]


def _places_of_leaves(value, place):
    if isinstance(value, dict | list):
        for step in value if isinstance(value, dict) else range(len(value)):
            yield from _places_of_leaves(value[step], (*place, step))
    else:
        yield place


def _is_positive(value):
    return bool(re.fullmatch(r"\d+(\.\d+)?(e-\d+)?", str(value))) and float(value) > 0


def _is_pair(value):
    return isinstance(value, dict) and value.keys() >= {"key", "value"}


def _some_key(rng, rows, figures):
    """Choose an object and one of its keys, on the way to a figure."""
    place = rng.choice(figures)
    lengths = [length for length in range(1, len(place)) if isinstance(place[length], str)]
    # What lies inside a pair's value is only the name of its type.
    pairs = [length for length in lengths if _is_pair(value_at(rows, place[:length]))]
    length = rng.choice([length for length in lengths if length <= min(pairs, default=length)])
    return place[0], value_at(rows, place[:length]), place[length]


def rename(rng, rows, figures):
    _, parent, key = _some_key(rng, rows, figures)
    if _is_pair(parent):
        parent["key"] += "_v2"
    else:
        parent[f"{key}_v2"] = parent.pop(key)


def move(rng, rows, figures):
    row, parent, key = _some_key(rng, rows, figures)
    value = parent.pop(key)
    rows[row]["moved" if isinstance(value, list) else "moved_usage"] = value


def wrap(rng, rows, figures):
    _, parent, key = _some_key(rng, rows, figures)
    value = parent[key]
    parent[key] = rng.choice(
        [{"wrapped": value}, [{"item": value}], json.dumps({"text_of": value})]
    )


def wrap_row(rng, rows, figures):
    row = rng.choice(figures)[0]
    rows[row] = {"envelope": rng.choice([rows[row], json.dumps(rows[row])])}


def rename_kind(rng, rows, figures):
    """Give a record that holds a figure a type that nobody knows."""
    place = rng.choice(figures)
    records = [value_at(rows, place[:length]) for length in range(1, len(place))]
    typed = [record for record in records if isinstance(record, dict) and "type" in record]
    if typed:
        record = rng.choice(typed)
        record["type"] = f"{record['type']}_v2"


def add_figure(rng, rows, figures):
    _, parent, _ = _some_key(rng, rows, figures)
    parent |= rng.choice(NEW_FIGURES)


def add_to_any_row(rng, rows, figures):
    rng.choice(rows).update(rng.choice(NEW_FIGURES))


def add_attribute(rng, rows, figures):
    """Add a figure to a list of pairs, or else to the row."""
    place = rng.choice(figures)
    for length in range(2, len(place)):
        if _is_pair(value_at(rows, place[:length])) and isinstance(place[length - 1], int):
            pair = {"key": "side.input_tokens", "value": {"intValue": str(HUGE)}}
            value_at(rows, place[: length - 1]).append(pair)
            return
    add_to_any_row(rng, rows, figures)


def add_row(rng, rows, figures):
    """Add a line of a new kind, which has the plain fields of one that is there."""
    plain = {key: value for key, value in rng.choice(rows).items() if isinstance(value, str)}
    row = plain | {"type": "side_call"} | rng.choice(NEW_FIGURES)
    rows.insert(rng.randint(0, len(rows)), row)


CHANGES = (rename, move, wrap, wrap_row, rename_kind)
ADDITIONS = (add_figure, add_to_any_row, add_attribute, add_row)
