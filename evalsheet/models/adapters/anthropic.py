"""`anthropic:`, `bedrock:` and `vertex:`, on the Messages API."""

import inspect
import os
from dataclasses import replace
from typing import Any

import anthropic

from evalsheet.core.records import Json, Reply, Request
from evalsheet.core.secrets import read_secret
from evalsheet.errors import InputError
from evalsheet.models.adapters import sdk
from evalsheet.models.adapters.messages import body, parse
from evalsheet.models.adapters.sdk import credential_errors
from evalsheet.models.endpoint import Endpoint

# The API version of newer SDKs refuses temperature, top_p and top_k. This one takes them.
VERSION_WITH_SAMPLING = {"anthropic-version": "2023-06-01"}
SAMPLING = {"temperature", "top_p", "top_k"}


def client_options(endpoint: Endpoint, client_type: type) -> Json:
    """The keywords that make one of the SDK's clients."""
    options = sdk.client_options(anthropic, endpoint)
    if "open_telemetry" in inspect.signature(client_type).parameters:
        options["open_telemetry"] = False
    return options


def client(endpoint: Endpoint) -> anthropic.Anthropic:
    """The SDK's client for Anthropic's own API."""
    key = endpoint.key()
    api_key, auth_token = (key, None) if read_secret(endpoint.key_envs[0]) else (None, key)
    options = client_options(endpoint, anthropic.Anthropic)
    made = anthropic.Anthropic(api_key=api_key, auth_token=auth_token, **options)
    # Older SDKs fill the other one in from the environment, and would send both.
    made.api_key, made.auth_token = api_key, auth_token
    return made


class AnthropicModel:
    """Asks Anthropic's own API."""

    def __init__(self, endpoint: Endpoint) -> None:
        made = self._client(endpoint)
        self._endpoint = replace(endpoint, url=endpoint.url or str(made.base_url))
        self._messages = made.messages.with_streaming_response

    def _client(self, endpoint: Endpoint) -> Any:
        return client(endpoint)

    def _allow_sampling(self, sent: Json) -> None:
        sent["extra_headers"] = VERSION_WITH_SAMPLING

    def __call__(self, request: Request) -> Reply:
        fields = body(self._endpoint.model, request)
        required = ("model", "max_tokens", "messages")
        sent = {name: fields.pop(name, anthropic.NOT_GIVEN) for name in required}
        # As `extra_body`, a field is sent whether or not this version of the SDK knows it.
        sent["extra_body"] = fields
        if fields.keys() & SAMPLING:
            self._allow_sampling(sent)
        return sdk.exchange(anthropic, self._endpoint, self._messages, sent, parse)


# `bedrock:` and `vertex:`: Claude on the Messages API, through the SDK's client for each cloud.


class _OnCloud(AnthropicModel):
    version_with_sampling = ""  # a cloud takes the API's version in the body

    def _allow_sampling(self, sent: Json) -> None:
        sent["extra_body"].setdefault("anthropic_version", self.version_with_sampling)

    def __call__(self, request: Request) -> Reply:
        with credential_errors(self._endpoint):
            return super().__call__(request)


class BedrockModel(_OnCloud):
    """Asks Claude on Amazon Bedrock."""

    version_with_sampling = "bedrock-2023-05-31"

    def _client(self, endpoint: Endpoint) -> Any:
        options = client_options(endpoint, anthropic.AnthropicBedrock)
        if key := endpoint.key():
            if "api_key" not in inspect.signature(anthropic.AnthropicBedrock).parameters:
                raise InputError("This anthropic package takes no Bedrock API key. Upgrade it.")
            options["api_key"] = key
        try:
            made = anthropic.AnthropicBedrock(**options)
        except ValueError:
            raise InputError(f"{endpoint.name} needs a region. Set AWS_REGION.") from None
        made.api_key = key or None  # the SDK takes an empty variable for a key, and never signs
        return made


class VertexModel(_OnCloud):
    """Asks Claude on Google's Vertex AI."""

    version_with_sampling = "vertex-2023-10-16"

    def _client(self, endpoint: Endpoint) -> Any:
        for name in endpoint.provider.needs:
            if not os.environ.get(name):
                raise InputError(f"{endpoint.name} needs {name}, which is not set. Set it.")
        options = client_options(endpoint, anthropic.AnthropicVertex)
        return anthropic.AnthropicVertex(access_token=endpoint.key() or None, **options)
