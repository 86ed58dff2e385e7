"""The catalog says how each model's prompts are counted, and how many tokens fit in it."""

from pathlib import Path
from typing import Any, NamedTuple

from tokmill.base.errors import UsageError
from tokmill.bpe.encoding import Encoding
from tokmill.bpe.loading import load_encoding
from tokmill.prices.listings import listing, published_key
from tokmill.prices.models_file import ModelsFile, UserModel, read_models
from tokmill.prices.published import published_window
from tokmill.prompts.counting import check_choice, renderer_for, unknown_model
from tokmill.prompts.openai.families import openai_model
from tokmill.prompts.renderer import Renderer
from tokmill.prompts.template_choice import NO_CHOICE, TemplateChoice
from tokmill.traffic.billing.billed_models import BilledModel, BilledModels
from tokmill.traffic.routes import LONGEST_MODEL_NAME, Route

_BY_FALLBACK = ("fallback model",)


class ModelOptions(NamedTuple):
    """Each field is the flag of that name."""

    model: str | None
    tokenizer: str | None
    models: str | None
    fallback_model: str | None
    rules: str
    context_window: int | None
    reserve: int
    template: TemplateChoice = NO_CHOICE  # --chat-template and --template-arg, for --tokenizer


class CatalogModel(NamedTuple):
    """This says how to count one model's calls, what fits in it, and which price it has."""

    name: str
    renderer: Renderer | None = None  # None if it has no public tokenizer
    prompt_limit: int | None = None  # None if it is not known
    window: int | None = None  # for the prompt and the reply together
    reasons: tuple[str, ...] = ()  # why all of its counts are estimates
    billed: BilledModel = BilledModel()


class Catalog:
    """The catalog describes the model of each route, in the light of the run's options."""

    def __init__(self, options: ModelOptions) -> None:
        """Raise UsageError if the options name a model or a tokenizer that is not known."""
        self._options = options
        self.encoding = _opened("--tokenizer", options.tokenizer) if options.tokenizer else None
        # --tokenizer may name one of OpenAI's models, whose framing then holds for all rows.
        self._tokenizer_model = options.tokenizer if openai_model(options.tokenizer or "") else None
        self.file = models_file(options.models)
        self._billed = BilledModels(self.file.models, options.model)
        self._own_encodings: dict[str, Encoding] = {}  # by the tokenizer that --models names
        # These are made once, since a cluster's workers may not have the tokenizers' folders.
        self._template_renderers: dict[Encoding | None, Renderer] = {}
        check_choice(options.template, self.encoding, options.rules)
        self._template = self._load_template("--tokenizer", self.encoding, options.template)
        self.counting_settings = self._counting_settings()
        self._check_named_models()

    def resolved_options(self) -> dict[str, Any]:
        return {
            "model": self._billed.chosen,
            "tokenizer": self.encoding and self.encoding.fingerprint,
            "chat_template": self._template or self._tokenizer_model,
        }

    def model_of(self, route: Route) -> CatalogModel:
        """Describe a route's model.

        An unknown name is taken for a typing error, and raises ValueError, unless the route is
        confirmed.
        """
        if route.fault and not self._billed.chosen:
            raise ValueError(route.fault)
        billed = self._billed.of(route)
        model = self._model(billed.name, billed.host, may_be_unknown=route.is_confirmed)
        return model._replace(billed=billed._replace(name=model.name))

    def compared_model(self, name: str) -> CatalogModel:
        """Describe a model of --compare, whatever the options say of the rows' own model."""
        if len(name) <= LONGEST_MODEL_NAME:
            own = self._billed.own_model(name)
            encoding = self._own_encodings.get(own.tokenizer or "")
            renderer = self._renderer_with(own.alias, encoding)
            if renderer or self._billed.is_priced(name):
                return self._described(name, "", renderer)
        raise UsageError(f"--compare: {unknown_model(name)}")

    def _check_named_models(self) -> None:
        fallback = self._options.fallback_model
        if fallback and not self._renderer(fallback):
            raise UsageError(f"--fallback-model: {unknown_model(fallback)}")
        if self._billed.chosen:
            try:
                self._model(self._billed.chosen)
            except ValueError as error:
                raise UsageError(f"--model: {error}.") from None

    def _model(
        self, name: str | None, host: str = "", *, may_be_unknown: bool = False
    ) -> CatalogModel:
        name = name or self._tokenizer_model
        if name and len(name) > LONGEST_MODEL_NAME:
            raise ValueError(f"the model's name is over {LONGEST_MODEL_NAME} characters long")
        if not name and self.encoding:
            name = self.encoding.name
        renderer = self._renderer(name) if name else None
        model = self._described(name or "", host, renderer)

        if renderer:
            return self._within_given_window(model)

        fallback = self._options.fallback_model
        if fallback and not name:  # Only a call that names no model gets the fallback's price too.
            return self._model(fallback)._replace(reasons=_BY_FALLBACK)
        if fallback:
            model = model._replace(renderer=self._renderer(fallback), reasons=_BY_FALLBACK)
        elif not (may_be_unknown or (name and self._billed.is_priced(name, host))):
            raise ValueError(_why_unknown(name))
        return self._within_given_window(model)

    def _within_given_window(self, model: CatalogModel) -> CatalogModel:
        """Apply --context-window and --reserve."""
        given = self._options.context_window
        limit = given or model.prompt_limit
        prompt_limit = limit - self._options.reserve if limit else None
        return model._replace(prompt_limit=prompt_limit, window=given or model.window)

    def _described(self, name: str, host: str, renderer: Renderer | None) -> CatalogModel:
        """Give a model its limits: those of --models, or else its renderer's, or the table's."""
        own = self._billed.own_model(name)
        reasons = renderer.reasons if renderer else ()
        if own.context_window:
            return CatalogModel(name, renderer, own.context_window, own.context_window, reasons)

        listed = listing(own.alias, host) if name else None
        published = published_window(listed.key) if listed else None
        prompt_limit = published
        if renderer and renderer.input_limit:
            prompt_limit = renderer.input_limit
        # With --tokenizer, the table may be of another deployment of the model.
        window = prompt_limit
        if prompt_limit and published and not self.encoding:
            window = max(prompt_limit, published)
        return CatalogModel(name, renderer, prompt_limit, window, reasons)

    def _renderer(self, name: str) -> Renderer | None:
        own = self._billed.own_model(name)
        encoding = self.encoding or self._own_encodings.get(own.tokenizer or "")
        return self._renderer_with(self._tokenizer_model or own.alias, encoding)

    def _renderer_with(self, model: str | None, encoding: Encoding | None) -> Renderer | None:
        if encoding in self._template_renderers:
            return self._template_renderers[encoding]
        return renderer_for(model, encoding, self._options.rules)

    def _counting_settings(self) -> dict[str, list[Any]]:
        """Collect, as JSON, what --models says of counting, and each tokenizer's own limit.

        When any of it changes, rows are counted again. Prices are not here: they change only with
        --reprice.
        """
        settings = {}
        for name, own in sorted(self.file.models.items()):
            settings[name] = self._settings_of(f"{self._options.models}: model {name}", own)
        if limit := self._tokenizer_limit(self.encoding):
            settings["--tokenizer"] = [limit]
        return settings

    def _settings_of(self, source: str, own: UserModel) -> list[Any]:
        """Check a model of --models, load its tokenizer, and return what decides its counts."""
        settings: list[Any] = [own.alias, own.context_window]
        if own.tokenizer:
            encoding = _opened(f"{source}: tokenizer", own.tokenizer)
            self._own_encodings[own.tokenizer] = encoding
            settings += [encoding.fingerprint, self._load_template(source, encoding)]
            if limit := self._tokenizer_limit(encoding):
                settings.append(limit)
        elif not self._is_known(own.alias):
            raise UsageError(f"{source}: alias: {unknown_model(own.alias)}")
        return settings

    def _is_known(self, name: str) -> bool:
        return name in self.file.models or bool(self._renderer(name) or published_key(name))

    def _load_template(
        self, source: str, encoding: Encoding | None, choice: TemplateChoice = NO_CHOICE
    ) -> str | None:
        """Load a tokenizer's chat template, if prompts are counted with it. Return its hash."""
        try:
            renderer = renderer_for(None, encoding, self._options.rules, choice)
        except ValueError as error:
            hint = " Give a template to --chat-template." if source == "--tokenizer" else ""
            raise UsageError(f"{source}: {error}.{hint}") from None
        if renderer and renderer.fingerprint:
            self._template_renderers[encoding] = renderer
            return renderer.fingerprint
        return None

    def _tokenizer_limit(self, encoding: Encoding | None) -> int | None:
        """Return a tokenizer's `model_max_length`, if it has one."""
        renderer = self._renderer_with(None, encoding)
        return renderer.input_limit if renderer else None


def models_file(path: str | None) -> ModelsFile:
    """Read the file of --models, if there is one."""
    return read_models(Path(path).expanduser()) if path else ModelsFile()


def _opened(source: str, spec: str) -> Encoding:
    try:
        return load_encoding(spec)
    except (ValueError, OSError, ImportError) as error:
        raise UsageError(f"{source}: {error}") from None


def _why_unknown(name: str | None) -> str:
    if name is None:
        return "--model is needed (or --tokenizer, for an open model), as the row names no model"
    return (
        f"{unknown_model(name)} Give it an alias in a --models file, as in "
        '[models] my-model = "gpt-4o", or estimate it with --fallback-model'
    )
