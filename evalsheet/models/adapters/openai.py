"""`openai:` and `azure:`, on the Responses API."""

import os
from urllib.parse import parse_qs, urlsplit

import openai

from evalsheet.core.records import Json, Reply, Request
from evalsheet.core.secrets import read_secret
from evalsheet.models.adapters import sdk
from evalsheet.models.adapters.responses import body, parse
from evalsheet.models.adapters.sdk import credential_errors
from evalsheet.models.endpoint import Endpoint

_API_VERSION = "2025-04-01-preview"  # the last dated version
_FIRST_API_VERSION = "2025-03-01"  # that has the Responses API
_SCOPE = "https://cognitiveservices.azure.com/.default"


def client(endpoint: Endpoint) -> openai.OpenAI:
    """The SDK's client for OpenAI's own API."""
    return openai.OpenAI(api_key=endpoint.key(), **sdk.client_options(openai, endpoint))


class OpenAIModel:
    """Asks OpenAI's Responses API."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._responses = self._client(endpoint).responses.with_streaming_response

    def _client(self, endpoint: Endpoint) -> openai.OpenAI:
        return client(endpoint)

    def __call__(self, request: Request) -> Reply:
        # As `extra_body`, a field is sent whether or not this version of the SDK knows it.
        sent = {"extra_body": body(self._endpoint.model, request)}
        return sdk.exchange(openai, self._endpoint, self._responses, sent, parse)


# `azure:`, on the Responses API of an Azure OpenAI resource.


def _credentials(endpoint: Endpoint) -> Json:
    if key := endpoint.key():
        return {"api_key" if read_secret(endpoint.key_envs[0]) else "azure_ad_token": key}
    from azure.identity import DefaultAzureCredential, get_bearer_token_provider

    return {"azure_ad_token_provider": get_bearer_token_provider(DefaultAzureCredential(), _SCOPE)}


class _Client(openai.AzureOpenAI):
    @property
    def default_query(self) -> dict[str, object]:
        """The SDK would add an api-version even where the route has none."""
        return super().default_query if self._api_version else {}


def _route(endpoint: Endpoint) -> tuple[str, str]:
    """The base URL, and the api-version to add to its query, if any. The URL decides."""
    in_url = parse_qs(urlsplit(endpoint.url).query).get("api-version", [""])[0]
    if endpoint.base_url.endswith("/openai/v1"):
        return endpoint.base_url, ""
    # Other programs set this variable too, often to a version that is older than the route.
    inherited = os.environ.get("OPENAI_API_VERSION", "")
    version = in_url or (inherited if inherited >= _FIRST_API_VERSION else _API_VERSION)
    resource = endpoint.base_url.partition("/openai/")[0].removesuffix("/openai")
    path = "/openai" if version[0].isdigit() else "/openai/v1"  # which takes preview and v1
    return resource + path, "" if in_url else version


class AzureModel(OpenAIModel):
    """Asks the Responses API of an Azure OpenAI resource."""

    def _client(self, endpoint: Endpoint) -> openai.OpenAI:
        base_url, version = _route(endpoint)
        options: Json = sdk.client_options(openai, endpoint) | {"base_url": base_url}
        return _Client(api_version=version, **_credentials(endpoint), **options)

    def __call__(self, request: Request) -> Reply:
        with credential_errors(self._endpoint):
            return super().__call__(request)
