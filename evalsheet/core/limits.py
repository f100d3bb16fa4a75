"""Stated limits. Input past one of them is refused, not truncated."""

SHEET_BYTES = 200_000_000
LINE_CHARS = 16_000_000
CELL_CHARS = 1_000_000
REPLY_BYTES = 10_000_000
JSON_DEPTH = 200
REGEX_SECONDS = 1.0
REGEX_REPEATS = 100_000
TURNS = 200
PROMPT_CHARS = 10_000_000  # that a template makes
TEMPLATE_STEPS = 1_000_000  # turns of its loops, and calls
YAML_CHARS = 20_000_000
FILE_BYTES = 20_000_000  # in one request: base64 adds a third, and Anthropic takes 32 MB
IMAGE_BYTES = 10_000_000
