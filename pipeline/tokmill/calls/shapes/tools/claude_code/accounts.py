"""This module says what each figure in a line of Claude Code is."""

from tokmill.calls.figures.accounts import Accounts

# The keys of a usage, and of each of its iterations.
_USAGE_KEYS = (
    "{input,output,cache_read_input,cache_creation_input}_tokens",
    "cache_creation.ephemeral_{5m,1h}_input_tokens",
    "output_tokens_details.thinking_tokens",
    "server_tool_use.web_{search,fetch}_requests",
)

_OF_MESSAGES = Accounts(
    charged=("{,data.message.,event.}message.usage.*", "event.usage.*", "costUSD"),
    harmless=(
        # These tell how the prompt came to have the size that the usage states.
        "{,data.message.,event.}message.diagnostics.cache_miss_reason.cache_missed_input_tokens",
        "{message.,data.message.message.,event.}context_management.applied_edits.cleared_input_tokens",
        "{,event.delta.}estimated_tokens{,_delta}",  # of the thinking so far
    ),
    said=(
        "event.{content_block,delta.text,delta.thinking,delta.partial_json}",
        "data.normalizedMessages",  # a subagent's conversation, as earlier lines have it
    ),
)

_OF_TOTALS = Accounts(
    charged=(
        "{modelUsage,model_usage,model_usage_since_last_result}.*",
        "{total_cost_usd,totalCostUSD,total_cost,cost_usd}",
    ),
    repeats=tuple(f"usage.{{,iterations.}}{key}" for key in _USAGE_KEYS),
    harmless=("subagent_stats.by_type.*",),  # how many ran, by names that users choose
    said=("result", "structured_output", "permission_denials", "deferred_tool_use", "errors"),
)

# A task's tokens are those of its latest call, which has a line of its own.
_OF_TASKS = Accounts(
    repeats=(
        "{,data.}{usage.total_tokens,workflow_progress.tokens}",
        "{totalTokens,workflowProgress.tokens}",
    ),
    harmless=(
        "{,data.}usage.tool_uses",
        "attachment.{tokens,usage.totalTokens,usage.toolUses}",
    ),
    said=("{script,logs}", "{,data.}{workflow_progress,workflowProgress}.*{Preview,Summary}"),
)

# These are sizes of the context, and reports on what other lines have charged.
_OF_REPORTS = Accounts(
    harmless=(
        "{,data.}{compact_metadata.pre_,compact_metadata.post_}tokens",
        "{,data.}compact_metadata.cumulative_dropped_tokens",
        "{compactMetadata,microcompactMetadata}.{pre,post,cumulativeDropped}Tokens",
        "context_usage.{total_tokens,over_limit.tokens_over}",
        "context_usage.{categories,mcp_tools,memory_files,agents,skills}.tokens",
        "usage_report.session.total_{cost_usd,lines_added,lines_removed}",
        "usage_report.session.model_usage.*.{costUSD,webSearchRequests}",
        "usage_report.session.model_usage.*.{input,output,thinking,cache*Input}Tokens",
    ),
)

# People, tools and hooks wrote these, or they are what a host and Claude Code say to each other.
_SAID = Accounts(
    said=(
        "{snapshot,mcpMeta,shape,wire_tool_inputs,wireToolInputs}",
        "attachment.{data,response}",
        "{request.input,request.message,response.response}",
    ),
    said_texts=(
        "{,data.}{prompt,summary,description,output,stdout,stderr,command}",
        "data.{fullOutput,query,promptText,taskDescription,result}",
        "{lastPrompt,customTitle,aiTitle,rendered,task_description,hookErrors}",
        "{attachment,hookInfos,rendered}.*",
    ),
)

ACCOUNTS = _OF_MESSAGES + _OF_TOTALS + _OF_TASKS + _OF_REPORTS + _SAID
