"""A shape's accounts say what each figure in its rows is."""

import enum
import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass

from tokmill.calls.figures import looks
from tokmill.calls.usage.figures import ITERATIONS
from tokmill.calls.usage.keys import key_of

# These are the figures of a provider's response, or of the events of its stream.
_IN_A_RESPONSE = (
    "{,message.,response.,delta.,metadata.,interaction.,x_groq.,choices.}usage.*",
    "{usageMetadata,usage_metadata,usage_info,amazon-bedrock-invocationMetrics}.*",
    "{,response.}tool_usage.{image_gen.*,web_search.num_requests}",
    "{,response.}meta.{billed_units,tokens}.*",  # Cohere's
    "{input_tokens,inputTokens,total_tokens,totalTokens}",  # the answer of a count of tokens
    "{prompt_eval_count,eval_count}",  # Ollama's
    "{inputTextTokenCount,totalOutputTextTokenCount,results.tokenCount}",  # Titan's
    "{prompt_token_count,generation_token_count}",  # Llama's, at Bedrock
    "{predictions.embeddings.statistics.token_count,candidates.tokenCount}",  # Google's
)
# These texts are what the model wrote or was told, beyond those that `looks.is_said` knows.
_TEXTS_IN_A_RESPONSE = (
    "{choices,candidates}.*",
    "{,response.}{instructions,output_text}",
    "{item,output,response.output}.{input,output,code,summary.text,result,results.text}",
    "{delta,part,content_block,outputs}.{text,thinking,partial_json}",
)
# A stream's events have these texts too. In a row of any other kind, they may be JSON with usage.
_TEXTS_IN_AN_EVENT = ("{delta,text}",)
_CHOICES = re.compile(r"\\\{([^{}]*?)\\\}")  # as `re.escape` leaves `{a,b}`


class Account(enum.Enum):
    """This says what a number in a row is to the bill."""

    NO_FIGURE = enum.auto()  # It does not look like one, or it is said, or it is harmless.
    CHARGED = enum.auto()  # The shape charges it, or charges a figure that it repeats.
    RUNNING_TOTAL = enum.auto()
    UNKNOWN = enum.auto()


@dataclass(frozen=True, kw_only=True)
class Accounts:
    """Each field has patterns of paths, such as `message.usage.*` or `cost.{input,output}`.

    A path has only keys, with dots between, so a list and JSON text leave no trace in it. A pair of
    `key` and `value` counts as one key. In a pattern, `*` stands for any text, and `{a,b}` for
    either. Letter case does not matter.

    What is said to be charged or repeated is checked. The row must have a call, and the figure
    must fit into the usage of the row's calls. Nothing checks the last three fields, so a `*` there
    hides whatever a later version of the tool puts under it.
    """

    charged: tuple[str, ...] = ()
    repeats: tuple[str, ...] = ()  # These repeat what is charged in the same row, or a part of it.
    # A provider's response or stream stands at each of these paths. "" is the whole row.
    responses: tuple[str, ...] = ()
    # The shape holds its calls to these. They need a call in their row, but need not fit into it.
    running_totals: tuple[str, ...] = ()
    harmless: tuple[str, ...] = ()  # These are no spend, or the shape itself checks them.
    # People, tools or the model said what is at these paths and below them. It is not searched.
    said: tuple[str, ...] = ()
    # The same holds for any text at these paths, but an object there is searched.
    said_texts: tuple[str, ...] = ()

    def __add__(self, other: "Accounts") -> "Accounts":
        return Accounts(
            charged=self.charged + other.charged,
            repeats=self.repeats + other.repeats,
            responses=self.responses + other.responses,
            running_totals=self.running_totals + other.running_totals,
            harmless=self.harmless + other.harmless,
            said=self.said + other.said,
            said_texts=self.said_texts + other.said_texts,
        )


class Auditor:
    """An auditor applies some accounts to the paths that the search finds."""

    def __init__(self, accounts: Accounts) -> None:
        in_responses = _below(accounts.responses, _IN_A_RESPONSE)
        self._charged = _compiled([*accounts.charged, *accounts.repeats, *in_responses])
        self._running_totals = _compiled(accounts.running_totals)
        self._harmless = _compiled(accounts.harmless)
        said = [*accounts.said, *_below(accounts.said, ["*"])]
        self._said = _compiled(said)
        said += accounts.said_texts
        said += _below(accounts.responses, _TEXTS_IN_A_RESPONSE)
        said += _below(filter(None, accounts.responses), _TEXTS_IN_AN_EVENT)
        self._said_texts = _compiled(said)

        # Every batch of a log has much the same paths.
        self.account_of = functools.lru_cache(1 << 14)(self._account_of)
        self.is_searched = functools.lru_cache(1 << 14)(self._is_searched)

    def is_figure(self, path: str) -> bool:
        return self.account_of(path) is not Account.NO_FIGURE

    def is_harmless(self, plain_path: str) -> bool:
        return bool(self._harmless.fullmatch(plain_path))

    def _account_of(self, path: str) -> Account:
        if not looks.unit_of(path):
            return Account.NO_FIGURE
        plain = looks.plain_path(path)
        if self.is_harmless(plain) or self._said.fullmatch(plain):
            return Account.NO_FIGURE
        # A tool's `output` may well be a number, so only a word such as `tokens` counts there.
        if self._said_texts.fullmatch(plain) and not looks.names_a_unit(path):
            return Account.NO_FIGURE
        if self._running_totals.fullmatch(plain):
            return Account.RUNNING_TOTAL
        is_charged = self._charged.fullmatch(plain) and not _escapes_the_reader_of_usage(path)
        return Account.CHARGED if is_charged else Account.UNKNOWN

    def _is_searched(self, path: str) -> bool:
        """Tell whether the text at a path is searched for JSON."""
        return not (looks.is_said(path) or self._said_texts.fullmatch(looks.plain_path(path)))


@functools.lru_cache(maxsize=256)
def auditor_of(accounts: Accounts) -> Auditor:
    return Auditor(accounts)


def _escapes_the_reader_of_usage(path: str) -> bool:
    """A `*` below a usage trusts its reader to mark what is new. It sees nothing in these places.

    It takes no list for a usage, and it passes over the iterations that the totals include.
    """
    if ".usage[]" in path:
        return True
    _, is_in_iteration, inner_path = path.partition(f".{ITERATIONS}[].")
    if not is_in_iteration:
        return False
    key = key_of(inner_path)
    return not (key.meaning or key.is_harmless)


def _below(parents: Iterable[str], patterns: Iterable[str]) -> list[str]:
    return [f"{parent}.{inner}" if parent else inner for parent in parents for inner in patterns]


def _compiled(patterns: Iterable[str]) -> re.Pattern[str]:
    expressions = []
    for pattern in patterns:
        escaped = re.escape(pattern).replace(r"\*", ".*")
        expressions.append(_CHOICES.sub(lambda match: f"(?:{match[1].replace(',', '|')})", escaped))
    matches_nothing = "(?!)"
    return re.compile("|".join(expressions) or matches_nothing, re.IGNORECASE | re.DOTALL)
