"""What each provider is and can do. No other file tests a provider's name."""

import re
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, Literal, NamedTuple

from evalsheet.core.text import as_name

RECORDINGS = "recorded.jsonl"
TYPED_REPLY = "fake_reply"  # the column whose text `fake` answers with


class Billing(NamedTuple):
    """What a provider's price page says of all its models. Each number is a factor."""

    # Against plain input: a read of the prompt cache, a write, and a write that lasts for hours.
    # A read with no known discount is plain input. A write that is left out is unknown.
    cache: tuple[float, ...] = (1,)
    tiers: tuple[tuple[str, float], ...] = ()
    stacks: bool = True  # those tiers' factors hold for discounted cache reads too
    account_may_set: tuple[tuple[str, str], ...] = ()  # a dearer tier that no request asks for
    region_env: str = ""
    regional: str = "(?!)"  # a pattern for that region, or else the host, where it costs more
    one_price: str = "(?!)"  # a pattern for the models that cost the same there


_CLAUDE_BILLING = Billing(cache=(0.1, 1.25, 2))
_OPENAI_BILLING = Billing(cache=(1, 1.25, 2), account_may_set=(("service_tier", "priority"),))


@dataclass(frozen=True)
class Provider:
    """One row of the table below. A server that speaks Chat Completions needs only a new row."""

    name: str
    form: str  # how a user writes it
    # A language model, whose replies are cached and priced; the user's own function in a file,
    # callable in memory, command or service; or replies that exist, in a recording or a column.
    kind: Literal["api", "function", "callable", "command", "service", "replay", "column"]
    adapter: str = ""  # MODULE.CLASS under evalsheet.models, which is given an Endpoint
    batches: str = ""  # the same, for its batch API
    url: str = ""
    url_env: str = ""
    headers_env: str = ""  # a variable with header lines, which its SDK adds to every request
    added_path: str = ""  # what its SDK puts between the base URL and every route
    host_env: str = ""  # a variable with only HOST[:PORT], which replaces those of `url`
    key_envs: tuple[str, ...] = ()
    price_id: str = ""  # its name in genai-prices
    billing: Billing = Billing()  # noqa: RUF009
    judge: str = ""  # a cheap model that judges when none is named
    # A server that users run themselves: it is free on this machine, and its model is the judge.
    start_command: str = ""
    context_env: str = ""  # the variable to raise, if it cuts long prompts without saying so
    pdf_part: str = "file"  # the type of part that holds a PDF in a chat. Blank if it takes none
    embeds: str = ""  # its adapter for embeddings
    # A cloud: the module that finds credentials when no key is set. Our extra of the provider's
    # name installs it.
    credential_module: str = ""
    url_from_region: bool = False  # its SDK makes the URL, unless one is given
    needs: tuple[str, ...] = ()  # the variables, such as a region, that its SDK reads for that
    prompt_cache: bool = False  # it caches only the part of a prompt that is marked

    @property
    def is_api(self) -> bool:
        """Whether it is a language model, whose replies are cached and priced."""
        return self.kind == "api"

    @property
    def is_hosted(self) -> bool:
        """Whether it is a company's service, with published prices."""
        return bool(self.price_id)

    @property
    def is_python(self) -> bool:
        """Whether it is the user's own function or callable."""
        return self.kind in ("function", "callable")

    @property
    def is_application(self) -> bool:
        """Whether it is the user's own code or service, which is never cached."""
        return self.kind in ("function", "callable", "command", "service")

    @property
    def is_process(self) -> bool:
        """Whether we start it, so that it can be relayed, or run as it was at another commit."""
        return self.kind in ("function", "command")

    @property
    def is_opaque(self) -> bool:
        """Whether it is an application that is sent a body, and whose files we cannot see."""
        return self.kind in ("command", "service")

    @property
    def for_embeddings(self) -> "Provider":
        """The same provider, with the adapter for its embeddings."""
        return replace(self, adapter=self.embeds, batches="")

    @property
    def makes_calls(self) -> bool:
        """False if its replies already exist, in a recording or a column."""
        return bool(self.adapter)


_CHAT, _EMBEDDINGS = "adapters.chat.ChatModel", "adapters.chat.EmbeddingModel"
_TABLE = (
    Provider("fake", "fake", "replay"),
    Provider(
        "anthropic",
        "anthropic:MODEL",
        "api",
        adapter="adapters.anthropic.AnthropicModel",
        batches="batches.anthropic.AnthropicBatches",
        url="https://api.anthropic.com",
        url_env="ANTHROPIC_BASE_URL",
        headers_env="ANTHROPIC_CUSTOM_HEADERS",
        added_path="/v1",
        key_envs=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        price_id="anthropic",
        billing=_CLAUDE_BILLING._replace(
            tiers=(("us", 1.1), ("batch", 0.5)), account_may_set=(("inference_geo", "us"),)
        ),
        judge="claude-haiku-5-5",
        prompt_cache=True,
    ),
    Provider(
        "openai",
        "openai:MODEL",
        "api",
        adapter="adapters.openai.OpenAIModel",
        batches="batches.openai.OpenAIBatches",
        url="https://api.openai.com/v1",
        url_env="OPENAI_BASE_URL",
        headers_env="OPENAI_CUSTOM_HEADERS",
        key_envs=("OPENAI_API_KEY",),
        price_id="openai",
        billing=_OPENAI_BILLING._replace(
            tiers=(("batch", 0.5),), stacks=False, regional=r".+\.api\.openai\.com"
        ),
        judge="gpt-6-luna",
        embeds=_EMBEDDINGS,
    ),
    Provider(
        "gemini",
        "gemini:MODEL",
        "api",
        adapter=_CHAT,
        url="https://generativelanguage.googleapis.com/v1beta/openai",
        key_envs=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        price_id="google",
        judge="gemini-3.5-flash-lite",
        pdf_part="image_url",
        embeds=_EMBEDDINGS,
    ),
    Provider(
        "ollama",
        "ollama:MODEL",
        "api",
        adapter=_CHAT,
        url="http://127.0.0.1:11434/v1",
        host_env="OLLAMA_HOST",
        start_command="ollama serve",
        context_env="OLLAMA_CONTEXT_LENGTH",
        pdf_part="",
        embeds="adapters.chat.OllamaEmbeddingModel",
    ),
    Provider("chat", "chat:MODEL", "api", adapter=_CHAT, embeds=_EMBEDDINGS),
    Provider(
        "azure",
        "azure:DEPLOYMENT",
        "api",
        adapter="adapters.openai.AzureModel",
        url_env="AZURE_OPENAI_ENDPOINT",
        headers_env="OPENAI_CUSTOM_HEADERS",
        key_envs=("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
        price_id="azure",
        billing=_OPENAI_BILLING,
        credential_module="azure.identity",
    ),
    Provider(
        "bedrock",
        "bedrock:MODEL",
        "api",
        adapter="adapters.anthropic.BedrockModel",
        url_env="ANTHROPIC_BEDROCK_BASE_URL",
        headers_env="ANTHROPIC_CUSTOM_HEADERS",
        key_envs=("AWS_BEARER_TOKEN_BEDROCK",),
        price_id="aws",
        billing=_CLAUDE_BILLING,  # a regional price goes by the model's id
        credential_module="boto3",
        needs=("AWS_REGION",),
        url_from_region=True,
        prompt_cache=True,
    ),
    Provider(
        "vertex",
        "vertex:MODEL",
        "api",
        adapter="adapters.anthropic.VertexModel",
        url_env="ANTHROPIC_VERTEX_BASE_URL",
        headers_env="ANTHROPIC_CUSTOM_HEADERS",
        key_envs=("CLOUDSDK_AUTH_ACCESS_TOKEN",),
        price_id="google",
        billing=_CLAUDE_BILLING._replace(
            tiers=(("regional", 1.1),),
            region_env="CLOUD_ML_REGION",
            regional="(?!global$).+",
            one_price=r"claude-(3|(opus|sonnet)-4(-1)?(@|$))",
        ),
        credential_module="google.auth",
        needs=("CLOUD_ML_REGION", "ANTHROPIC_VERTEX_PROJECT_ID"),
        url_from_region=True,
        prompt_cache=True,
    ),
    Provider("column", "column:NAME", "column"),
    Provider("python", "python:FILE:FUNCTION", "function", "adapters.function.FunctionModel"),
    Provider("exec", "exec:COMMAND", "command", "adapters.command.CommandModel"),
    Provider("callable", "", "callable", "adapters.in_process.CallableModel"),
    Provider("http", "a URL", "service", "adapters.service.ServiceModel"),
)
PROVIDERS = {provider.name: provider for provider in _TABLE}
FAKE, COLUMN, CALLABLE, SERVICE = (PROVIDERS[n] for n in ("fake", "column", "callable", "http"))


def load(class_path: str) -> Any:
    """Imports an adapter's class. That waits until it is needed, since an SDK takes seconds."""
    module, _, name = class_path.rpartition(".")
    return getattr(import_module(f"evalsheet.models.{module}"), name)


def public_url(url: str) -> str:
    """The URL without its query, which may hold a secret."""
    return re.split("[?#]", url)[0]


class Spec(NamedTuple):
    """`--model` or `--judge`, taken apart."""

    provider: Provider
    target: str  # the model, recordings, column, FILE:FUNCTION or URL

    @property
    def name(self) -> str:
        """The spec as results show it, with no secret in it."""
        if self.provider.kind == "service":
            return public_url(self.target)
        return FAKE.name if self == (FAKE, RECORDINGS) else f"{self.provider.name}:{self.target}"

    @property
    def reply_column(self) -> str:
        """The column of the sheet that holds this model's replies, if one does."""
        return {"replay": TYPED_REPLY, "column": self.target}.get(self.provider.kind, "")


def parse_spec(text: str) -> Spec:
    """Takes a spec apart.

    An unknown provider is an API with no adapter, which `endpoint.py` refuses.
    """
    name, _, target = (part.strip() for part in text.partition(":"))
    if (name := name.lower()) in ("http", "https"):
        return Spec(SERVICE, text.strip())
    provider = PROVIDERS.get(name) or Provider(name, "", "api")
    if provider.kind == "column":
        return Spec(provider, as_name(target))
    return Spec(provider, target or (RECORDINGS if provider.kind == "replay" else ""))
