"""Any Chat Completions server, such as `chat:`, `ollama:` and `gemini:`, and its embeddings."""

import json
import logging
import re
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter

from evalsheet.core.records import Attachment, Json, Reply, Request, Usage
from evalsheet.models.adapters import wire
from evalsheet.models.adapters.http import Poster
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.failures import CallFailed, from_status
from evalsheet.models.replies import (
    decode,
    ending_of,
    make_reply,
    openai_usage,
    packed,
    tokens,
    usage_of,
    with_room,
)

log = logging.getLogger("evalsheet")


# A prompt that was cut fills the context, or (from Ollama 0.32) half of it and two more tokens.
_CUT_PROMPT_SIZES = {size for power in range(11, 19) for size in (2**power, 2**power // 2 + 2)}


def _file_part(file: Attachment, pdf_part: str) -> Json:
    if file.is_image or pdf_part == "image_url":
        return {"type": "image_url", "image_url": {"url": wire.data_url(file)}}
    return {"type": "file", "file": wire.pdf_fields(file)}


def messages(request: Request, pdf_part: str = "file") -> list[Json]:
    """A request's turns in the form of Chat Completions."""
    sent = []
    for turn, echo, ids in wire.with_call_ids(request.messages, itemgetter("tool_calls")):
        message: Json = {"role": turn.role, "content": turn.text}
        if turn.role == "tool":
            message["tool_call_id"] = ids[0]
        elif echo or turn.tool_calls:
            ours = (
                {"id": call_id, "function": {"name": call.name, "arguments": call.arguments}}
                for call_id, call in zip(ids, turn.tool_calls, strict=True)
            )
            message |= echo or {"tool_calls": list(ours)}
            for call in message["tool_calls"]:
                call["type"], function = call.get("type") or "function", call["function"]
                function["arguments"] = wire.arguments_text(function.get("arguments"))
        elif files := wire.attached(turn):
            text = [{"type": "text", "text": turn.text}] if turn.text.strip() else []
            message["content"] = [*(_file_part(file, pdf_part) for file in files), *text]
        sent.append(message)
    return sent


def body(endpoint: Endpoint, request: Request) -> Json:
    """The JSON body of a request.

    It has the least that will do, since some servers refuse a field that they do not know.
    """
    sent: Json = {
        "model": endpoint.model,
        "messages": messages(request, endpoint.provider.pdf_part),
        **wire.options(request),  # max_tokens too: Ollama silently ignores max_completion_tokens
    }
    if request.rename_limit:
        sent["max_completion_tokens"] = sent.pop("max_tokens")
    if request.schema:
        sent["response_format"] = {"type": "json_schema", "json_schema": wire.named_schema(request)}
    if request.tools:
        sent["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
    return wire.with_params(sent, request)


def _usage(counts: Json) -> Usage | None:
    if not (read := tokens(counts, "prompt_tokens")):
        return None
    # Some servers leave reasoning out of completion_tokens, and still charge for it.
    written = max(tokens(counts, "completion_tokens"), tokens(counts, "total_tokens") - read)
    return openai_usage(read, written, counts.get("prompt_tokens_details"))


def parse(data: Json) -> Reply:
    """The reply in a response's JSON."""
    choice, usage = data["choices"][0], usage_of(data, _usage)
    message = choice.get("message") or {}
    text, refusal = message.get("content") or "", message.get("refusal") or ""
    if isinstance(text, list):
        refusal += "".join(part["refusal"] for part in text if part["type"] == "refusal")
        text = "".join(part["text"] for part in text if part["type"] == "text")
    ending = ending_of(choice.get("finish_reason"), usage, declined=bool(refusal))
    # A gateway may call every ending "stop", and keep its upstream's word beside that.
    for name in ("native_finish_reason", "stop_reason"):
        if ending == "complete" and name in choice:
            with suppress(CallFailed):  # vLLM puts the stop sequence there, which may be any text
                ending = ending_of(choice[name], usage)
    if ending == "complete" and not message:  # only a blocked or cut-off reply may lack one
        raise ValueError
    calls = message.get("tool_calls") or ()
    return make_reply(
        "\n".join(filter(None, (text, refusal))),
        ending,
        usage,
        aside=message.get("reasoning") or message.get("reasoning_content") or "",
        tool_calls=[(c["function"]["name"], c["function"].get("arguments")) for c in calls],
        served=data.get("model"),
        # All of it, since each provider keeps its signature or reasoning under another key.
        echo=calls and message,
    )


class ChatModel:
    """Asks a Chat Completions server, with no SDK."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._post = Poster(endpoint, endpoint.url_of("/chat/completions"))

    def _parse(self, data: Json) -> Reply:
        """A gateway that has already sent HTTP 200 puts its upstream's error in the body."""
        error = data.get("error") or (data.get("choices") or [{}])[0].get("error")
        if not error:
            return parse(data)
        code = str(error.get("code"))
        if not re.fullmatch(r"[45]\d\d", code):
            raise ValueError
        failure = from_status(self._endpoint, int(code), {}, json.dumps({"error": error}))
        kind = "dropped" if failure.kind == "busy" else failure.kind  # it may have been charged
        raise CallFailed(failure.message, kind, failure.wait, usage_of(data, _usage))

    def __call__(self, request: Request) -> Reply:
        content, headers = self._post(json.dumps(body(self._endpoint, request)))
        reply = decode(self._endpoint, content, self._parse)
        provider = self._endpoint.provider
        if provider.context_env and reply.usage and reply.usage.input in _CUT_PROMPT_SIZES:
            log.warning(
                f"{self._endpoint.name} read exactly {reply.usage.input} tokens, so it probably "
                f"cut a prompt to fit its context. Raise {provider.context_env}, then run with "
                "--no-cache."
            )
        return with_room(reply, headers)


def _embedding_usage(counts: Json) -> Usage | None:
    return Usage(read) if (read := tokens(counts, "prompt_tokens")) else None


def _parse(data: Json) -> Reply:
    return Reply(packed(data["data"][0]["embedding"]), usage=usage_of(data, _embedding_usage))


class EmbeddingModel:
    """Asks OpenAI's /embeddings route. The vector is the text of the reply."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._post = Poster(endpoint, endpoint.url_of("/embeddings"))

    def __call__(self, request: Request) -> Reply:
        body = json.dumps({"model": self._endpoint.model, "input": request.prompt})
        return decode(self._endpoint, self._post(body).content, _parse)


def _parse_ollamas(data: Json) -> Reply:
    counts = {"prompt_tokens": data.get("prompt_eval_count")}
    return Reply(packed(data["embeddings"][0]), usage=usage_of({"usage": counts}, _embedding_usage))


class OllamaEmbeddingModel:
    """Asks Ollama's own route, which alone can be told not to cut a long text short."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        without_v1 = replace(endpoint, provider=replace(endpoint.provider, added_path="/v1"))
        self._post = Poster(endpoint, without_v1.url_of("/api/embed"))

    def __call__(self, request: Request) -> Reply:
        sent = {"model": self._endpoint.model, "input": request.prompt, "truncate": False}
        return decode(self._endpoint, self._post(json.dumps(sent)).content, _parse_ollamas)
