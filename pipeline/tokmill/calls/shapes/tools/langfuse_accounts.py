"""This module says what each figure in Langfuse's records is."""

from tokmill.calls.figures.accounts import Accounts

_RECORD = "{,data.,observations.,data.observations.,trace.,trace.observations.}"
# These are the attributes of a span, from which Langfuse has made the details.
_ATTRIBUTE = f"{_RECORD}metadata.attributes."
_KINDS_OF_COST = (
    "{,input_,output_}{input,output,total,cached_tokens,cache_read,cache_write,cache_creation,"
    "cache_creation_5m,cache_creation_1h,cache_read_input_tokens,cache_creation_input_tokens,"
    "reasoning,reasoning_tokens,audio,audio_tokens,text,text_tokens,tokens,modality_1,"
    "cached_text_tokens,cached_audio_tokens,image,thoughts_token_count,prompt_token_count,"
    "candidates_token_count,cached_content_token_count,cache_write_tokens}"
)
_COUNTS_OF_SPANS = (
    "{input,output,prompt,completion,total,reasoning,cached,cache_read,cache_write,thoughts,"
    "cache_read_input,cache_creation_input,cache_read.input,cache_creation.input,reasoning.output,"
    "cached_content,text_prompt,text_candidates,text_cache,audio_prompt,image_prompt}_tokens"
)

ACCOUNTS = Accounts(
    charged=(
        f"{_RECORD}{{usage_details,usageDetails}}.*",
        f"{_RECORD}{{total_cost,totalCost,calculatedTotalCost}}",
    ),
    repeats=(
        f"{_RECORD}{{,provided,provided_}}cost{{,_}}details.{_KINDS_OF_COST}",
        f"{_RECORD}provided{{,_}}usage{{,_}}details.{_KINDS_OF_COST}",
        f"{_RECORD}{{,calculated,usage.}}{{input,output,total}}{{,_}}cost",
        f"{_ATTRIBUTE}{{gen_ai,llm}}.usage.{{,details.}}{_COUNTS_OF_SPANS}",
        f"{_ATTRIBUTE}{{gen_ai.usage.cost,operation.cost,llm.cost.total}}",
        f"{_ATTRIBUTE}llm.token_count.{{prompt,completion,total}}",
        f"{_ATTRIBUTE}llm.token_count.*_details.{{cache_read,cache_write,reasoning,audio}}",
        f"{_ATTRIBUTE}langfuse.observation.{{usage,cost}}_details.{_KINDS_OF_COST}",
    ),
    harmless=(
        f"{_RECORD}{{input,output,total}}{{,_}}price",
        # Any record with these gives a call. They may be larger than its usage, since Langfuse adds
        # up details that repeat each other, and may have counted the tokens itself.
        f"{_RECORD}{{usage_details,usageDetails,usage}}.{{input,output,total}}",
        f"{_RECORD}{{,usage.}}{{input,output,prompt,completion,total}}{{Tokens,Usage}}",
        # The AI SDK has these on its calls, and on the spans that wrap them and have no details.
        f"{_ATTRIBUTE}ai.usage.{{,prompt,completion,input,output,total}}Tokens",
        f"{_ATTRIBUTE}ai.usage.{{reasoning,cachedInput}}Tokens",
        f"{_ATTRIBUTE}ai.usage.{{in,out}}putTokenDetails."
        "{noCache,cacheRead,cacheWrite,text,reasoning}Tokens",
    ),
    # A generation's `output` is read for a provider's usage. Any other is a tool's result, or
    # passes on the replies of the generations below it.
    said=(
        f"{_RECORD}{{input,output,scores,modelParameters,model_parameters}}",
        f"{_RECORD}{{toolCalls,tool_calls,toolDefinitions,tool_definitions}}",
        f"{_ATTRIBUTE}{{input.value,output.value,llm.input_messages,llm.output_messages}}",
        f"{_ATTRIBUTE}{{gen_ai.prompt,gen_ai.completion,gen_ai.tool,ai.toolCall,ai.prompt}}",
        f"{_ATTRIBUTE}{{gcp.vertex.agent,ai.response,traceloop.entity,pydantic_ai.all_messages}}",
    ),
)
