"""Connects to an endpoint. Each adapter is imported only here, since an SDK takes seconds."""

from evalsheet.models.deadline import WithDeadline
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.function import FunctionModel
from evalsheet.types import Model


def _over_http(endpoint: Endpoint) -> Model:
    if endpoint.provider == "anthropic":
        from evalsheet.models.anthropic_messages import AnthropicModel

        return AnthropicModel(endpoint)
    if endpoint.provider == "openai":
        from evalsheet.models.openai_responses import OpenAIModel

        return OpenAIModel(endpoint)
    if endpoint.provider == "http":
        from evalsheet.models.service import ServiceModel

        return ServiceModel(endpoint)
    from evalsheet.models.chat import ChatModel

    return ChatModel(endpoint)


def connect(endpoint: Endpoint) -> Model:
    """One request a call, bounded by the timeout. Give it to `disconnect` when done."""
    if endpoint.provider == "python":
        return FunctionModel(endpoint)
    return WithDeadline(_over_http(endpoint), endpoint.timeout)


def disconnect(model: Model) -> None:
    if close := getattr(model, "close", None):
        close()
