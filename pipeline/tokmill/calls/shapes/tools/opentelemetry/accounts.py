"""This module lists the attributes whose figures are known, wherever a record may stand."""

from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.shapes.tools.opentelemetry import copied_usage, responses, span_usage, spans

_RECORDS = (
    "",
    *("resourceSpans.scopeSpans.spans.", "resourceSpans.instrumentationLibrarySpans.spans."),
    *("batches.scopeSpans.spans.", "batches.instrumentationLibrarySpans.spans."),
    "resource_spans.scope_spans.spans.",
    "resourceLogs.scopeLogs.logRecords.",
    "resource_logs.scope_logs.log_records.",
    "data.spans.",
)
_ATTRIBUTES = (*(f"{record}attributes" for record in _RECORDS), "data.spans.tags", "spans.tags")
_OF_SPAN_EVENTS = tuple(f"{record}events.attributes" for record in _RECORDS)
_OF_JAEGERS_EVENTS = ("data.spans.logs.fields", "spans.logs.fields")

_OF_A_PROVIDER = f"{responses.VERCEL_METADATA}.*"
_CHARGED = (
    *(f"{name}.*" for name in (*copied_usage.NAMESPACES, span_usage.LANGFUSE_USAGE)),
    *(f"{name}.*" for name in (*responses.BLOCKS, *responses.LANGSMITH_BLOCKS)),
    *copied_usage.BARE_COUNTS,
    *spans.COSTS,
    *map(".".join, spans.COSTS_IN_OBJECTS),
    f"{_OF_A_PROVIDER}.{{usage,usageMetadata}}.*",
    f"{_OF_A_PROVIDER}.{{{','.join(responses.VERCEL_FIGURES)}}}",
    f"{responses.VERCEL_METADATA}.gateway.cost",
    "metadata.usage_iterations.*",
)
_REPEATS = (
    f"{_OF_A_PROVIDER}.iterations.{{input,output,cacheReadInput,cacheCreationInput}}Tokens",
    f"{_OF_A_PROVIDER}.{{acceptedPrediction,rejectedPrediction,promptCacheMiss}}Tokens",
    f"{responses.VERCEL_METADATA}.gateway.{{market,gateway,surcharge}}Cost",
    f"{responses.VERCEL_METADATA}.gateway.{{,input,output}}InferenceCost",
    "cost_usd_micros",
    "gen_ai.client.token.usage",  # OpenLIT's total
    "llm.cost.{prompt,completion}",
    "llm.cost.prompt_details.{input,cache_read,cache_write,cache_input,audio}",
    "llm.cost.completion_details.{output,reasoning,audio}",
    "mlflow.llm.cost.{input,output}_cost",
    "langfuse.observation.cost_details.{input,output}",
    "gen_ai.cost.{input,output,cache_read,cache_creation,reasoning,tool_usage,original}_cost",
    "litellm.cost.{input,output,cache_read,cache_creation,tool_usage,original}",
    "{gen_ai,litellm}.cost.{discount_amount,margin_fixed_amount,margin_total_amount}",
)
# Each of these is the size of something, a running total, or a part of another span's usage.
_HARMLESS = (
    *("result_tokens", "pre_tokens", "post_tokens"),  # Claude Code's
    *("tokens_before", "tokens_after"),  # Gemini CLI's
    "anthropic.message.count_tokens.input_tokens",
    "pydantic_ai.cache.{established,missed}_tokens",
    "pydantic_ai.decision.usage.{input,output}_tokens",
    "{,litellm.}metadata.user_api_key_{,user_,team_}spend",
)
# A metric's name tells whether it is spend, so `metrics` itself gives each such one a call.
_OF_A_METRIC = (
    "aggregationTemporality",
    "dataPoints.{,exemplars.}{asInt,asDouble}",
    "dataPoints.attributes.server.port",
)
# What was said stands in these. The usage of a response among them is read all the same.
_SAID = (
    *responses.OUTPUTS,
    *("input.value", "mlflow.spanInputs", "langfuse.observation.input"),
    "langfuse.trace.{input,output}",
    "gen_ai.{prompt,system_instructions,input.messages,output.messages,content}",
    "gen_ai.tool.{definitions,args,call.arguments,call.result,input,output,json_schema}",
    "llm.{input_messages,output_messages,prompts,prompt_template,request.functions}",
    "{retrieval.documents,embedding.embeddings,tool.parameters,tool.result,tool_parameters}",
    "traceloop.entity.{input,output}",
    "gcp.vertex.agent.{llm_request,tool_call_args,data}",
    "ai.{prompt,schema,value,values,toolCall.result,response.text,response.object}",
    "ai.response.toolCalls",
    "pydantic_ai.all_messages",
    "{all_messages_events,events,final_result,model_request_parameters,tool_arguments}",
    "{request_data,response_data,logfire.json_schema}",
    "{prompt,response,body,new_context,request_text,response_text,function_args}",
)
_SAID_IN_SPAN_EVENTS = (*_SAID, "message", "output")


def _below(parents: tuple[str, ...], names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"{{{','.join(parents)}}}.{name}" for name in names)


ACCOUNTS = Accounts(
    charged=_below(_ATTRIBUTES + _OF_SPAN_EVENTS, _CHARGED),
    repeats=(
        *_below(_ATTRIBUTES, _REPEATS),
        "info.trace_metadata.mlflow.trace.cost.{input,output,total}_cost",
        "info.trace_metadata.mlflow.trace.tokenUsage."
        "{input,output,total,cache_read_input,cache_creation_input}_tokens",
    ),
    harmless=(
        *_below(_ATTRIBUTES, _HARMLESS),
        *_below(("resourceMetrics.scopeMetrics.metrics.*",), _OF_A_METRIC),
        *_below(_OF_SPAN_EVENTS, ("{established,missed}_tokens",)),  # Pydantic AI's, of the cache
    ),
    said=(
        *_below(_ATTRIBUTES, _SAID),
        *_below(_OF_SPAN_EVENTS + _OF_JAEGERS_EVENTS, _SAID_IN_SPAN_EVENTS),
        "info.{request,response}_preview",
        "info.trace_metadata.mlflow.trace{Inputs,Outputs}",
    ),
)
