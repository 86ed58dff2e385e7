"""From the name in a row to how that model is counted, and how much fits in it."""

from pathlib import Path
from typing import Any, NamedTuple

from tokmill.base.errors import UsageError
from tokmill.bpe.encoding import Encoding
from tokmill.prices.listings import FREE, listing, published_key
from tokmill.prices.models_file import ModelsFile, OwnModel, read_models
from tokmill.prices.published import published_window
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
    window: int | None = None  # for the prompt and the reply together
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
        self.file = read_models(Path(models_file).expanduser()) if models_file else ModelsFile()
        self.own = self.file.models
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
        for name in options.compare:
            if len(name) > _LONGEST_NAME or not (self.other(name).renderer or self.is_priced(name)):
                raise UsageError(f"--compare: {unknown_model(name)}")

    def resolved_options(self) -> dict[str, Any]:
        return {
            "model": self.chosen,
            "tokenizer": self.encoding and self.encoding.fingerprint,
            "chat_template": self.template or self._tokenizer_model,
        }

    def model(self, spelt: str | None, host: str = "", *, may_be_unknown: bool = False) -> Model:
        """An unknown name is taken for a slip, and is a fault, unless a provider answered to it."""
        name = self.chosen or spelt or self._tokenizer_model
        if name and len(name) > _LONGEST_NAME:
            return Model("", fault=f"the model's name is over {_LONGEST_NAME} characters long")
        name = name or (self.encoding.name if self.encoding else None)
        model = self._described(name or "", host, self._renderer(name) if name else None)
        if not model.renderer and self._fallback:
            if not name:
                return self.model(self._fallback)._replace(reasons=("fallback model",))
            model = model._replace(
                renderer=self._renderer(self._fallback), reasons=("fallback model",)
            )
        elif not (model.renderer or may_be_unknown or (name and self.is_priced(name, host))):
            return Model("", fault=_unknown(name))
        limit = self._window or model.prompt_limit
        return model._replace(
            prompt_limit=limit - self._reserve if limit else None,
            window=self._window or model.window,
        )

    def other(self, name: str) -> Model:
        """For --compare, whatever the options say of the rows' own model."""
        own = self.own.get(name.lower(), OwnModel(name))
        encoding = self._own_encodings.get(own.tokenizer or "")
        return self._described(name, "", renderer_for(own.alias, encoding, self._rules))

    def billed(self, asked: str | None, answered: str | None, host: str) -> str | None:
        """The model that logged usage was billed for: the response's, if that changes the price."""
        if not (asked and answered) or max(len(asked), len(answered)) > _LONGEST_NAME:
            return asked or answered
        provider, slash, plain = asked.lower().rpartition("/")
        if asked.lower() in self.own or answered.lower() in self.own:
            return asked if asked.lower() in self.own else answered
        name = answered if "/" in answered else provider + slash + answered
        of_asked, of_answer = listing(asked, host), listing(name, host)
        # Some servers answer with less than they were asked for: gpt-4 for gpt-4-turbo.
        is_vaguer = answered.lower() in plain and of_asked
        if of_asked and of_asked.key == FREE and not is_vaguer:  # a paid one may have stood in
            return asked if plain.startswith(answered.lower().rpartition("/")[2]) else answered
        return asked if is_vaguer or of_answer in (None, of_asked) else name

    def is_doubtful(self, name: str | None, answered: str | None, host: str) -> bool:
        """Whether a model with no price answered, which is no snapshot of the one charged for."""
        if self.chosen or not (name and answered) or name.lower() in self.own:
            return False
        ours, theirs = (one.lower().rpartition("/")[2] for one in (name, answered[:_LONGEST_NAME]))
        is_alike = ours.removesuffix("-latest") in theirs or theirs in ours
        return not (is_alike or listing(theirs, host) or listing(answered[:_LONGEST_NAME], host))

    def replaces(self, logged: str | None) -> bool:
        """Whether --model names another model than the one that a row was logged with."""
        if not (self.chosen and logged) or len(logged) > _LONGEST_NAME:
            return False
        chosen = self.own.get(self.chosen.lower(), OwnModel(self.chosen))
        was = self.own.get(logged.lower(), OwnModel(logged))
        keys = [key.partition("/")[2] for m in (was, chosen) if (key := published_key(m.alias))]
        return bool(published_key(was.alias)) and (len(keys) < 2 or keys[0] != keys[1])

    def is_priced(self, name: str, host: str = "") -> bool:
        return name.lower() in self.own or bool(listing(name, host))

    def _described(self, name: str, host: str, renderer: Renderer | None) -> Model:
        own = self.own.get(name.lower(), OwnModel(name))
        listed = listing(own.alias, host) if name else None
        published = published_window(listed.key) if listed else None
        limit = own.context_window or (renderer and renderer.input_limit) or published
        window = own.context_window or max(limit or 0, 0 if self.encoding else published or 0)
        return Model(name, renderer, limit, renderer.reasons if renderer else (), window or None)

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
