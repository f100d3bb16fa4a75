"""Part 6: the command line."""

import argparse
import json
import logging
import sys
from collections.abc import Callable, Sequence

from assistant.contract import MAX_QUESTION_CHARS, Ask, AssistantError, Json, SettingsError


def question(text: str) -> str:
    if not 0 < len(text.strip()) <= MAX_QUESTION_CHARS:
        raise argparse.ArgumentTypeError(f"give 1 to {MAX_QUESTION_CHARS} characters")
    return text.strip()


def port(text: str) -> int:
    if not 0 <= int(text) <= 65535:
        raise argparse.ArgumentTypeError("give a number up to 65535")
    return int(text)


def for_terminal(result: Json) -> str:
    """JSON with Bengali left readable, unless a model's control codes would come with it."""
    text = json.dumps(result, indent=2, ensure_ascii=False)
    readable = str(sys.stdout.encoding).lower() == "utf-8" and text.replace("\n", "").isprintable()
    return text if readable else json.dumps(result, indent=2)


def main(argv: Sequence[str], build: Callable[[], Ask]) -> int:
    parser = argparse.ArgumentParser(prog="python -m assistant")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("answer", help="answer with citations").add_argument("text", type=question)
    commands.add_parser("agent", help="do a task with tools").add_argument("text", type=question)
    commands.add_parser("serve", help="offer POST /ask").add_argument(
        "--port", type=port, default=8000
    )
    args = parser.parse_args(argv)

    log = logging.getLogger("assistant")  # not the root: libraries log URLs and text
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler())
    try:
        if args.command == "serve":
            from assistant.server import serve

            serve(build(), args.port)
        else:
            print(for_terminal(build()(args.text, args.command)))
    except AssistantError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, SettingsError) else 3
    return 0
