"""This module finds by trial what would make a chat template write the reasoning it leaves out."""

from typing import NamedTuple

from tokmill.calls.content.requests import Request
from tokmill.calls.json_values import Object
from tokmill.prompts.dialect import PROBE_CALL, PROBE_QUESTION, PROBE_RESULT, Dialect

_THOUGHT = "tokmill_thought"
_REPLY = {"role": "assistant", "content": "!"}
# Reasoning may be under a key, in a reply's text, or beside a tool call.
_TURNS_WITH_REASONING: tuple[list[Object], ...] = (
    [_REPLY | {"reasoning_content": _THOUGHT}],
    [_REPLY | {"content": f"<think>\n{_THOUGHT}\n</think>\n\n!"}],
    [PROBE_CALL | {"reasoning_content": _THOUGHT}, PROBE_RESULT, _REPLY],
)


class _Trial(NamedTuple):
    is_last_turn: bool
    keywords: Object


def flags_that_keep_reasoning(dialect: Dialect, *, has_all_turns: bool) -> list[str]:
    """Return the flags with which the template writes more reasoning than it does now."""
    now = _kept_forms(dialect, _Trial(has_all_turns, {}))
    trials = {} if has_all_turns else {"--labels last --turns all": _Trial(True, {})}
    for name in sorted(dialect.template.variables):
        for word, value in (("true", True), ("false", False)):
            trials[f"--template-arg {name}={word}"] = _Trial(has_all_turns, {name: value})

    flags = []
    ever_kept = set(now)
    for flag, trial in trials.items():
        kept = _kept_forms(dialect, trial)
        if kept > now:
            flags.append(flag)
            ever_kept |= kept
    if not flags or 0 not in ever_kept:  # The first form is the usual one.
        flags.append("--chat-template FILE")
    return flags


def _kept_forms(dialect: Dialect, trial: _Trial) -> set[int]:
    """Return the indices of the forms of reasoning that are written."""
    kept = set()
    for index, turns in enumerate(_TURNS_WITH_REASONING):
        later = [*turns[1:], PROBE_QUESTION, _REPLY]
        messages = [PROBE_QUESTION, turns[0], *([] if trial.is_last_turn else later)]
        if _THOUGHT in dialect.attempt(Request(messages, template_keywords=trial.keywords)):
            kept.add(index)
    return kept
