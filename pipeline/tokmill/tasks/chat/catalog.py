"""From the name in a row to how that model is counted, and how much fits in it."""

from pathlib import Path
from typing import Any, NamedTuple

from tokmill.base.errors import UsageError
from tokmill.bpe.encoding import Encoding
from tokmill.prices.models_file import OwnModel, read_models
from tokmill.prices.published import published_key
from tokmill.prompts.counting import renderer_for, unknown_model
from tokmill.prompts.openai.families import openai_model
from tokmill.prompts.renderer import Renderer
from tokmill.tasks import tokenizing
from tokmill.tasks.chat import ChatOptions

_LONGEST_NAME = 500


class Model(NamedTuple):
    name: str
    renderer: Renderer | None = None  # None if it has no public tokenizer
    prompt_limit: int | None = None  # for the prompt; None if that is not known
    reasons: tuple[str, ...] = ()  # why all of its counts are estimates
    fault: str | None = None  # why its rows are bad


class Catalog:
    def __init__(self, options: ChatOptions) -> None:
        tokenizer, models_file, fallback_model = (
            options.tokenizer,
            options.models,
            options.fallback_model,
        )
        self.chosen, self._fallback = options.model and options.model.strip(), fallback_model
        self._rules, self._window, self._reserve = (
            options.rules,
            options.context_window,
            options.reserve,
        )
        self.encoding = tokenizing.open_tokenizer(tokenizer) if tokenizer else None
        self._tokenizer_model = tokenizer if openai_model(tokenizer or "") else None
        self.own = read_models(Path(models_file).expanduser()) if models_file else {}
        self._own_encodings: dict[str, Encoding] = {}
        self.template = self._checked("--tokenizer", self.encoding)
        # What the file says of counting, and each tokenizer's own limit: when these change, rows
        # are counted again. Prices are not here: they change with --reprice.
        self.own_contents = {
            name: self._own_contents(f"{models_file}: model {name}", own)
            for name, own in sorted(self.own.items())
        }
        if limit := self._own_limit(self.encoding):
            self.own_contents["--tokenizer"] = limit
        if fallback_model and not self._renderer(fallback_model):
            raise UsageError(f"--fallback-model: {unknown_model(fallback_model)}")
        if self.chosen and (fault := self.model(self.chosen).fault):
            raise UsageError(f"--model: {fault}.")

    def resolved_options(self) -> dict[str, Any]:
        return {
            "model": self.chosen,
            "tokenizer": self.encoding and self.encoding.fingerprint,
            "chat_template": self.template or self._tokenizer_model,
        }

    def model(self, spelt: str | None) -> Model:
        name = self.chosen or spelt or self._tokenizer_model
        if name and len(name) > _LONGEST_NAME:
            return Model("", fault=f"the model's name is over {_LONGEST_NAME} characters long")
        name = name or (self.encoding.name if self.encoding else None)
        own = self.own.get((name or "").lower())
        renderer = self._renderer(name) if name else None
        reasons, limit = (renderer.reasons, renderer.input_limit) if renderer else ((), None)
        if not renderer and self._fallback:
            if not name:
                return self.model(self._fallback)._replace(reasons=("fallback model",))
            renderer, reasons = self._renderer(self._fallback), ("fallback model",)
        elif not (renderer or own or (name and published_key(name))):
            return Model("", fault=_unknown(name))
        limit = self._window or (own and own.context_window) or limit
        return Model(name or "", renderer, limit - self._reserve if limit else None, reasons)

    def billed(self, asked: Any, answered: Any) -> Any:
        """The model that logged usage was billed for: the response's, if that changes the price."""
        if not (isinstance(asked, str) and isinstance(answered, str)):
            return asked
        provider, slash, plain = asked.strip().lower().rpartition("/")
        answered = answered.strip()
        # Some servers answer with less than they were asked for: gpt-4 for gpt-4-turbo.
        is_vaguer = answered.lower() in plain
        is_too_long = max(len(asked), len(answered)) > _LONGEST_NAME
        if is_vaguer or is_too_long or asked.strip().lower() in self.own:
            return asked
        if answered.lower() in self.own:
            return answered
        name = answered if "/" in answered else provider + slash + answered
        return asked if published_key(name) in (None, published_key(asked)) else name

    def _renderer(self, name: str) -> Renderer | None:
        own = self.own.get(name.lower(), OwnModel(name))
        encoding = self.encoding or self._own_encodings.get(own.tokenizer or "")
        return renderer_for(self._tokenizer_model or own.alias, encoding, self._rules)

    def _checked(self, source: str, encoding: Encoding | None) -> str | None:
        """The fingerprint of a tokenizer's chat template, if it is counted with one."""
        try:
            renderer = renderer_for(None, encoding, self._rules)
        except ValueError as error:
            raise UsageError(f"{source}: {error}.") from None
        return (renderer and renderer.fingerprint) or None

    def _own_limit(self, encoding: Encoding | None) -> list[int]:
        """A tokenizer's `model_max_length`, if it has one."""
        renderer = renderer_for(None, encoding, self._rules)
        return [renderer.input_limit] if renderer and renderer.input_limit else []

    def _own_contents(self, source: str, own: OwnModel) -> list[Any]:
        contents: list[Any] = [own.alias, own.context_window]
        if own.tokenizer:
            try:
                encoding = tokenizing.open_tokenizer(own.tokenizer)
            except UsageError as error:
                raise UsageError(f"{source}: {str(error).removeprefix('--')}") from None
            self._own_encodings[own.tokenizer] = encoding
            template = self._checked(source, encoding)
            return [*contents, encoding.fingerprint, template, *self._own_limit(encoding)]
        is_known = own.alias in self.own or self._renderer(own.alias) or published_key(own.alias)
        if not is_known:
            raise UsageError(f"{source}: alias: {unknown_model(own.alias)}")
        return contents


def _unknown(name: str | None) -> str:
    if name is None:
        return "--model is needed (or --tokenizer, for an open model), as the row names no model"
    return (
        f"{unknown_model(name)} Give it an alias in a --models file, as in "
        '[models] my-model = "gpt-4o", or estimate it with --fallback-model'
    )
