"""Part 1: keep a real model's replies in a file, and play them back with no model."""

import json
from collections.abc import Iterator
from pathlib import Path

from assistant.contract import (
    Client,
    Event,
    NotRecordedError,
    Request,
    SettingsError,
    Stop,
    ToolCall,
)

FORMAT = 1


class Recorder:
    def __init__(self, client: Client, path: Path, model: str) -> None:
        self.client, self.path, self.model = client, path, model

    def stream(self, request: Request) -> Iterator[Event]:
        events = list(self.client.stream(request))
        if events and isinstance(events[-1], Stop):
            record = {
                "format": FORMAT,
                "model": self.model,
                "request": request.fingerprint(),
                "text": "".join(event for event in events if isinstance(event, str)),
                "tool_calls": [vars(event) for event in events if isinstance(event, ToolCall)],
                "stop": events[-1].reason,
            }
            with self.path.open("a", encoding="utf-8", newline="\n") as file:
                file.write(json.dumps(record, ensure_ascii=False) + "\n")
        yield from events


class Replay:
    def __init__(self, path: Path) -> None:
        self.replies: dict[str, list[Event]] = {}
        lines = path.read_bytes().splitlines() if path.exists() else []
        for number, line in enumerate(lines, start=1):
            try:
                record = json.loads(line)
                if record["format"] != FORMAT:
                    raise ValueError
                calls = [ToolCall(**call) for call in record["tool_calls"]]
                self.replies[record["request"]] = [record["text"], *calls, Stop(record["stop"])]
            except (ValueError, LookupError, TypeError):
                raise SettingsError(
                    f"{path.name} line {number} is not a recording in format {FORMAT}: delete it"
                ) from None

    def stream(self, request: Request) -> Iterator[Event]:
        if request.fingerprint() not in self.replies:
            raise NotRecordedError(
                "no reply to this was recorded: set ASSISTANT_PROVIDER to ask a real model"
            )
        yield from self.replies[request.fingerprint()]
