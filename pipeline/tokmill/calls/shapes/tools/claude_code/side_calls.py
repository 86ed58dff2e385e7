"""This module makes the calls that a tool's result shows, and that may have no lines of their own.

A subagent's result has the usage of its last message, and never the sum of all of them.
"""

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, identifier_in, number_in, object_in, objects_in
from tokmill.calls.reasons import EARLIER_MODEL, AtLeast
from tokmill.calls.shapes.tools.claude_code.messages import prompt_figures
from tokmill.calls.shapes.tools.claude_code.totals import model_named

_MOST_AGENTS_LOOKED_FOR = 3  # of a workflow, whose agents' files are all in one folder


def subagent_key(line: Object, message: Object) -> str | None:
    """Return the key by which a subagent's message shows that it is in the input."""
    if agent := line.get("agentId"):
        return _key_of_agent(agent)
    # A `progress` line names its agent too, but that agent's last message is never among them.
    if line.get("isSidechain") or "parent_tool_use_id" in line or "data" in line:
        return _key_of_prompt(object_in(message, "usage"))
    return None


def _key_of_agent(agent: object) -> str:
    return f"agent {agent}"


def _key_of_prompt(usage: Object) -> str:
    return f"agent {prompt_figures(usage)}"


def is_subagents_result(result: Object) -> bool:
    return "totalTokens" in result and ("totalToolUseCount" in result or "agentId" in result)


def call_of_subagent(result: Object, main_model: object) -> Call:
    """Return a call that counts only without the subagent's own lines."""
    own_model = model_named(result.get("resolvedModel"))
    model = own_model or main_model
    call = Call(model=model, usage=result.get("usage"), is_exported=True)
    call.covered_by = (_key_of_prompt(object_in(result, "usage")),)
    if agent := identifier_in(result, "agentId"):
        call.covered_by += (_key_of_agent(agent),)
    if model and result.get("totalToolUseCount") != 0:
        call.reasons = (AtLeast("subagent with only its last call in the input"),)
    if model and not own_model:
        call.reasons += (EARLIER_MODEL,)
    return call


def call_of_searches(result: Object, model: object) -> Call:
    """Claude Code searches the web in a call that it does not log. Only the fee is known."""
    usage = {"input_tokens": 0, "output_tokens": 0, "web_search_requests": result["searchCount"]}
    reason = AtLeast("web search whose tokens are not logged")
    return Call(model=model, usage=usage, reasons=(reason,), is_exported=True)


def call_of_workflow(record: Object) -> Call | None:
    """Return a call with no price, which counts only if the workflow's agents are missing."""
    steps = objects_in(record, "workflowProgress")
    agents = [step for step in steps if number_in(step.get("tokens"))]
    of_agents = sum(number_in(agent["tokens"]) for agent in agents)
    tokens = max(number_in(record.get("totalTokens")), of_agents)
    if not tokens:
        return None
    keys = [_key_of_agent(agent.get("agentId")) for agent in agents[:_MOST_AGENTS_LOOKED_FOR]]
    return Call(usage={"total_tokens": tokens}, covered_by=tuple(keys), is_exported=True)
