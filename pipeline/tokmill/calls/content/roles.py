"""This module knows the names that APIs and datasets give to those who speak in a conversation."""

# A message of one of these roles is the assistant's, and its content is a tool call.
CALL_ROLES = ("function_call", "tool_call", "tool_calls", "function-call", "tool-call")
_RESULT_NAMES = (
    *("tool", "observation", "observations", "ipython", "tool_response", "tool_result"),
    *("function_response", "function-response", "tool-response"),
)
_ASSISTANT_NAMES = ("assistant", "gpt", "chatgpt", "bing", "bard", "model", "ai", "bot", "chatbot")

# This has the role of Chat Completions for each name, whether under `role` or ShareGPT's `from`.
SPEAKERS = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(_ASSISTANT_NAMES, "assistant"),
    **dict.fromkeys(_RESULT_NAMES, "tool"),
    # OpenAI bills `function` otherwise than `tool`, and some templates know `developer`.
    **{name: name for name in ("system", "developer", "function")},
}
