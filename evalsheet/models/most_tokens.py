"""The most tokens that a request could be billed for."""

import logging
import math
from collections.abc import Mapping
from dataclasses import astuple
from functools import lru_cache
from typing import Any

from evalsheet.params import TOKEN_LIMITS
from evalsheet.text import json_line
from evalsheet.types import Attachment, Request, Usage

_FRAMING_TOKENS, _TOOL_FRAMING_TOKENS = 32, 1000
_WITHOUT_LIMIT = 128_000  # the longest reply that hosted models write
# OpenAI's patches at its highest rate, which is above what Anthropic and Google count.
_PATCH_PIXELS, _TOKENS_A_PATCH, _MOST_PATCHES = 32, 1.62, 30_000
_LEAST_FOR_PICTURE = 4_000  # some models bill a small picture as several whole tiles
_PICTURE_OF_A_PAGE = 8_000
_TILES_OF_4O_MINI = 2_833 + 8 * 5_667  # it counts 33 times what other models do
_MOST_PAGES, _TEXT_OF_A_PAGE = 600, 8_000  # for a PDF that we cannot read


def output_limit(options: Mapping[str, Any]) -> int | None:
    """The most tokens that a reply may have. None if a parameter has removed the limit."""
    params = options.get("params", {})
    limits = [limit for name in TOKEN_LIMITS if (limit := params.get(name))]
    if all(params.get(name, True) for name in TOKEN_LIMITS):
        limits.append(options["max_tokens"])  # its name on the wire depends on the provider
    return max(limits, default=None)


def _pages_and_text(file: Attachment) -> tuple[int, int]:
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    pages = min(math.ceil(file.size / 200), _MOST_PAGES)  # a page takes 200 bytes or more
    try:
        read = pypdf.PdfReader(file.path).pages
        pages = len(read)
        return pages, sum(len(page.extract_text().encode(errors="replace")) for page in read)
    except Exception:  # the provider may read it all the same
        return pages, pages * _TEXT_OF_A_PAGE


@lru_cache(maxsize=4096)
def _of_picture_or_pdf(file: Attachment, least: int) -> int:
    """A picture is billed by its pixels. A PDF is its text, and a picture of each page."""
    if not file.is_image:
        pages, text = _pages_and_text(file)
        return pages * max(_PICTURE_OF_A_PAGE, least) + text
    import imagesize

    sides = imagesize.get(file.path)
    patches = math.prod(math.ceil(side / _PATCH_PIXELS) for side in sides) or _MOST_PATCHES
    return max(math.ceil(min(patches, _MOST_PATCHES) * _TOKENS_A_PATCH), least)


def _of_file(file: Attachment, model: str) -> int:
    if file.is_text:
        return file.size if file.content is None else 0  # once it is read, the prompt holds it
    least = _TILES_OF_4O_MINI if not model or "4o-mini" in model.lower() else _LEAST_FOR_PICTURE
    unread = Attachment("", file.media_type, file.digest, file.size, file.path)
    return _of_picture_or_pdf(unread, least)


def most_usage(request: Request, model: str, unknown_bytes: int = 0) -> Usage:
    """No token is shorter than a byte. `model` is blank if its name may hide any model."""
    sent = len(request.system.encode()) + unknown_bytes
    sent += sum(_of_file(file, model) for file in request.all_files)
    for turn in request.turns:
        calls = json_line([*map(astuple, turn.tool_calls)]) if turn.tool_calls else ""
        sent += max(len((turn.text + calls).encode()), len(turn.echo)) + _FRAMING_TOKENS
    if request.schema or request.tools:  # the provider adds instructions of its own
        sent += (
            len(json_line([request.schema, list(request.tools)]).encode()) + _TOOL_FRAMING_TOKENS
        )
    if params := request.options.get("params"):
        sent += len(json_line(params).encode())
    return Usage(sent, output_limit(request.options) or _WITHOUT_LIMIT)
