"""`bedrock:` and `vertex:`: Claude on the Messages API, through the SDK's client for each cloud."""

import inspect
import os
from typing import Any

import anthropic

from evalsheet.errors import InputError
from evalsheet.models.adapters.anthropic_messages import AnthropicModel, client_options
from evalsheet.models.adapters.credentials import credential_errors
from evalsheet.models.endpoint import Endpoint
from evalsheet.types import Json, Reply, Request


class _OnCloud(AnthropicModel):
    version_with_sampling = ""  # a cloud takes the API's version in the body

    def _allow_sampling(self, sent: Json) -> None:
        sent["extra_body"].setdefault("anthropic_version", self.version_with_sampling)

    def __call__(self, request: Request) -> Reply:
        with credential_errors(self._endpoint):
            return super().__call__(request)


class BedrockModel(_OnCloud):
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
    version_with_sampling = "vertex-2023-10-16"

    def _client(self, endpoint: Endpoint) -> Any:
        for name in endpoint.provider.needs:
            if not os.environ.get(name):
                raise InputError(f"{endpoint.name} needs {name}, which is not set. Set it.")
        options = client_options(endpoint, anthropic.AnthropicVertex)
        return anthropic.AnthropicVertex(access_token=endpoint.key() or None, **options)
