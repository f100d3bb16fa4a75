"""Part 1: each provider's request body and stream events. Their words go no further than here."""

import json
from collections.abc import Iterator
from typing import Any, Protocol

from assistant.contract import (
    Event,
    Json,
    Request,
    Stop,
    StopReason,
    ToolCall,
    UnavailableError,
)

REASONING_TOKENS = 2000  # hosted models count their hidden reasoning against the limit


class Wire(Protocol):
    base_url: str
    path: str

    def headers(self) -> dict[str, str]: ...

    def body(self, request: Request) -> Json: ...

    def events(self, payloads: Iterator[Json]) -> Iterator[Event]: ...


def parse_arguments(text: str) -> Any:
    try:
        return json.loads(text or "{}")
    except ValueError:
        return text  # the dispatcher will refuse it, and the model may try again


class AnthropicMessages:
    base_url = "https://api.anthropic.com/v1"
    path = "/messages"

    def headers(self) -> dict[str, str]:
        return {"anthropic-version": "2026-10-21"}

    def body(self, request: Request) -> Json:
        messages = []
        for message in request.messages:
            blocks: list[Json] = []
            if message.role == "tool":
                blocks.append(
                    {"type": "tool_result", "tool_use_id": message.call_id, "content": message.text}
                )
            elif message.text:
                blocks.append({"type": "text", "text": message.text})
            for call in message.tool_calls:
                given = call.arguments if isinstance(call.arguments, dict) else {}
                blocks.append(
                    {"type": "tool_use", "id": call.id, "name": call.name, "input": given}
                )
            role = "assistant" if message.role == "assistant" else "user"
            messages.append({"role": role, "content": blocks})
        body: Json = {
            "system": request.system,
            "messages": messages,
            "max_tokens": request.max_tokens + REASONING_TOKENS,
        }
        if request.schema:
            body["output_config"] = {"format": {"type": "json_schema", "schema": request.schema}}
        if request.tools:
            body["tools"] = [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "input_schema": tool.parameters,
                }
                for tool in request.tools
            ]
        return body

    def events(self, payloads: Iterator[Json]) -> Iterator[Event]:
        reasons: dict[str, StopReason] = {
            "end_turn": "end",
            "tool_use": "tools",
            "max_tokens": "length",
            "model_context_window_exceeded": "length",
            "refusal": "refusal",
        }
        block: Json = {}
        arguments = ""
        for payload in payloads:
            match payload:
                case {"type": "content_block_start", "content_block": started}:
                    block, arguments = started, ""
                case {"delta": {"type": "text_delta", "text": str(text)}}:
                    yield text
                case {"delta": {"type": "input_json_delta", "partial_json": str(piece)}}:
                    arguments += piece
                case {"type": "content_block_stop"} if block.get("type") == "tool_use":
                    yield ToolCall(block["name"], parse_arguments(arguments), block["id"])
                case {"type": "message_delta", "delta": {"stop_reason": str(reason)}}:
                    yield Stop(reasons.get(reason, "other"))
                case {"type": "error"}:
                    raise UnavailableError("the provider failed in the middle of its reply")


class OpenAIResponses:
    base_url = "https://api.openai.com/v1"
    path = "/responses"

    def headers(self) -> dict[str, str]:
        return {}

    def body(self, request: Request) -> Json:
        items: list[Json] = []
        for message in request.messages:
            if message.role == "tool":
                output = {"call_id": message.call_id, "output": message.text}
                items.append({"type": "function_call_output"} | output)
            elif message.text:
                items.append({"role": message.role, "content": message.text})
            for call in message.tool_calls:
                sent = {"call_id": call.id, "name": call.name}
                items.append(
                    {"type": "function_call", "arguments": json.dumps(call.arguments)} | sent
                )
        body: Json = {
            "instructions": request.system,
            "input": items,
            "max_output_tokens": request.max_tokens + REASONING_TOKENS,
            "store": False,
        }
        if request.schema:
            form = {"type": "json_schema", "name": "reply", "schema": request.schema}
            body["text"] = {"format": form | {"strict": True}}
        if request.tools:
            body["tools"] = [
                {"type": "function", "strict": False} | vars(tool) for tool in request.tools
            ]
        return body

    def events(self, payloads: Iterator[Json]) -> Iterator[Event]:
        reason: StopReason = "end"
        commentary = False
        for payload in payloads:
            match payload:
                case {"type": "response.output_item.added", "item": item}:
                    commentary = item.get("phase") == "commentary"
                case {"type": "response.output_text.delta", "delta": str(text)} if not commentary:
                    yield text
                case {
                    "type": "response.output_item.done",
                    "item": {"type": "function_call"} as item,
                }:
                    reason = "tools"
                    yield ToolCall(
                        item["name"], parse_arguments(item["arguments"]), item["call_id"]
                    )
                case {"type": "response.refusal.delta"}:
                    reason = "refusal"
                case {"type": "response.completed"}:
                    yield Stop(reason)
                case {"type": "response.incomplete", "response": response}:
                    cause = (response.get("incomplete_details") or {}).get("reason")
                    yield Stop("length" if cause == "max_output_tokens" else "other")
                case {"type": "error" | "response.failed"}:
                    raise UnavailableError("the provider failed in the middle of its reply")


class LocalChat:
    """Chat Completions as Ollama serves it. Small models get no native tools: see `agent`."""

    base_url = "http://127.0.0.1:11434/v1"
    path = "/chat/completions"

    def headers(self) -> dict[str, str]:
        return {}

    def body(self, request: Request) -> Json:
        turns = [{"role": message.role, "content": message.text} for message in request.messages]
        body: Json = {
            "messages": [{"role": "system", "content": request.system}, *turns],
            "max_tokens": request.max_tokens,
            "temperature": 0,
        }
        if request.schema:
            form = {"name": "reply", "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": form}
        return body

    def events(self, payloads: Iterator[Json]) -> Iterator[Event]:
        reasons: dict[str, StopReason] = {"stop": "end", "length": "length"}
        for payload in payloads:
            if "error" in payload:
                raise UnavailableError("the provider failed in the middle of its reply")
            for choice in payload["choices"]:
                if text := choice["delta"].get("content"):
                    yield text
                if reason := choice.get("finish_reason"):
                    yield Stop(reasons.get(reason, "other"))


WIRES: dict[str, Wire] = {
    "anthropic": AnthropicMessages(),
    "openai": OpenAIResponses(),
    "ollama": LocalChat(),
}
