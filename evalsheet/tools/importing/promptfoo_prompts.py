"""promptfoo's prompts, which are Nunjucks templates, as prompt files of ours."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import jinja2
from jinja2 import meta

from evalsheet.core.files import read_text
from evalsheet.core.text import as_name, lf
from evalsheet.errors import InputError
from evalsheet.sheet.yaml_text import parse_yaml
from evalsheet.tools.importing.promptfoo import CannotCarry
from evalsheet.tools.importing.promptfoo_files import FILE, Config, as_cell, as_list, data_in

PREFIX, SUFFIX = "prompt_prefix", "prompt_suffix"  # the variables that hold those options
_PATH = re.compile(r"[^\s{]+\.(?:txt|md|j2|jsonl?|ya?ml|csv|[cm]?[jt]s|py)(?::\w+)?|exec:.*")
_TAG = re.compile(r"\{%-?\s*raw\b.*?endraw\s*-?%\}|(\{\{.*?\}\}|\{%.*?%\})", re.DOTALL)
_PLAIN = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_DUMPED = re.compile(r"\{\{\s*(\w+)\s*\|\s*dump\s*(?:\|\s*safe\s*)?\}\}")
_QUOTED = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_WORD = re.compile(rf"{_QUOTED}|[.|]\s*\w+|[=!]==|\w+")
_IN_JINJA = {"elseif": "elif", "===": "==", "!==": "!=", ".length": "|length", "null": "none"}
_ROLES = ("system", "user", "assistant")


@dataclass(frozen=True)
class Prompt:
    """A prompt's messages as Jinja, with promptfoo's names for the variables."""

    label: str
    messages: list[tuple[str, str]]  # role and text
    variables: set[str]

    @property
    def printed(self) -> set[str]:
        """The variables that it prints whole."""
        return {as_name(name) for _, text in self.messages for name in _PLAIN.findall(text)}

    def file(self, columns: Mapping[str, str], structured: Collection[str]) -> tuple[str, str]:
        """The extension and text of our file. The `structured` variables' cells hold JSON."""

        def rename(word: re.Match[str]) -> str:
            if word[0] not in self.variables:
                return word[0]
            column = columns[name := as_name(word[0])]
            is_json = name in structured and not _PLAIN.fullmatch(word.string)
            return f"(({column} or 'null')|fromjson)" if is_json else column

        def renamed(tag: re.Match[str]) -> str:
            return _WORD.sub(rename, tag[0]) if tag[1] else tag[0]

        messages = [(role, _TAG.sub(renamed, text)) for role, text in self.messages]
        if len(messages) == 1:
            return ".j2", _keeping(messages[0][1], r"\n+\Z") + "\n"
        if not any(re.search(r"\{[{%#]|\{\s*\w+\s*\}", _PLAIN.sub("", t)) for _, t in messages):
            listed = [{"role": role, "content": text} for role, text in messages]
            return ".json", json.dumps(listed, ensure_ascii=False, indent=2) + "\n"
        at_risk = r"\A\s+|\s+\Z|(?im:^[ #]*(?:system|developer|user|assistant)(?:\[.*\])?[ ]*:)"
        body = "\n".join(f"{role}:\n{_keeping(text, at_risk)}\n" for role, text in messages)
        return ".prompty", f"---\nname: {json.dumps(self.label or 'imported')}\n---\n{body}"


def read_prompts(config: Config, affixed: bool) -> list[Prompt]:
    """The prompts that carry over. If `affixed`, some test has a prefix or a suffix."""
    given, prompts = config.values.get("prompts", "{{prompt}}"), []
    if isinstance(given, dict):
        given = [{"id": path, "label": label} for path, label in given.items()]
    for number, item in enumerate(as_list(given), 1):
        place = f"prompt {number}"
        entry = {"id": item} if isinstance(item, str) else config.table(item, place)
        source = as_cell(entry.get("raw") or entry.get("id"))
        if entry.get("config"):
            config.lose(place, "config", entry["config"], "set these in the prompt's variant")
        try:
            label = as_cell(entry.get("label"))
            prompts += [_prompt(label, text, affixed) for text in _texts(config, source)]
        except CannotCarry as error:
            config.lose(place, "prompts", source, error)
    return prompts


def _texts(config: Config, source: str) -> Iterator[str]:
    if not (source.startswith(FILE) or _PATH.fullmatch(source) or re.match(r"\w+://\S+\Z", source)):
        yield source
        return
    for path in config.paths(source):
        text = read_text(path)
        if path.suffix == ".txt":
            yield from filter(None, map(str.strip, re.split(r"(?m)^[ \t]*---[ \t]*$", text)))
        elif path.suffix == ".jsonl":
            yield from filter(str.strip, text.split("\n"))
        elif path.suffix in (".yaml", ".yml"):
            with suppress(InputError):  # it may be YAML only once it is rendered
                text = as_cell(data_in(path))
            yield text
        elif path.suffix in (".md", ".j2", ".json"):
            yield text
        else:
            raise CannotCarry("save each prompt in a .txt, .md, .j2, .json or .yaml file")


def _prompt(label: str, text: str, affixed: bool) -> Prompt:
    messages = _chat(text := lf(text))
    if messages and affixed:
        raise CannotCarry("a prefix or a suffix cannot go around a list of messages")
    if affixed:
        text = f"{{{{ {PREFIX} }}}}{text}{{{{ {SUFFIX} }}}}"
    messages = [(role, _TAG.sub(_as_jinja, said)) for role, said in messages or [("user", text)]]
    variables: set[str] = set()
    for _, said in messages:
        try:
            variables |= meta.find_undeclared_variables(jinja2.Environment().parse(said))
        except jinja2.TemplateError as error:
            raise CannotCarry(
                f"Jinja cannot read it ({error.message}); rewrite it as .j2"
            ) from None
        if re.search(r"\{%-?\s*(?:include|import|from|extends)\b", said):
            raise CannotCarry("it includes other templates; copy them all to prompts/ as .j2")
    if special := sorted(variables & {"env", "_conversation"}):
        raise CannotCarry(f"only promptfoo can fill {special[0]}; use a column or eval_after")
    if not variables:
        raise CannotCarry("it uses no variable, so every case would send the same text")
    return Prompt(label, messages, variables)


def _chat(text: str) -> list[tuple[str, str]]:
    """The messages, if promptfoo would send the text as a list of them."""
    is_yaml = text.lstrip().startswith("- role:")
    if not (is_yaml or re.match(r"""\s*(?:\{%.*?%\}\s*)*(?:\[.*"role"|- role:)""", text, re.S)):
        return []
    try:
        try:
            items = parse_yaml(text, "") if is_yaml else json.loads(text)
        except ValueError:
            items = json.loads(_DUMPED.sub(r'"{{ \1 }}"', text))
    except (ValueError, RecursionError, InputError):
        raise CannotCarry("its messages are built by logic; rewrite it as .prompty") from None
    for item in as_list(items):
        fits = isinstance(item, dict) and item.keys() == {"role", "content"}
        if not (fits and item["role"] in _ROLES and isinstance(item["content"], str)):
            raise CannotCarry("each message must be a text from system, user or assistant")
    if items[-1]["role"] != "user":
        raise CannotCarry("its last message must be the user's")
    return [(item["role"], item["content"]) for item in items]


def _as_jinja(tag: re.Match[str]) -> str:
    if not tag[1]:
        return tag[0]
    # A variable that a test leaves out is a blank cell here.
    if re.search(r"\bis\s+(?:not\s+)?(?:un)?defined\b", tag[0]):
        raise CannotCarry("a cell is always defined; test it with `{% if name %}`")
    text = re.sub(r"""(\|\s*default\((?:"[^"]*"|'[^']*'|[\w.]+))\)""", r"\1, true)", tag[0])
    # Nunjucks joins a text and a number with +, where Jinja has ~.
    text = re.sub(
        rf"(\+\s*)?({_QUOTED})(\s*\+)?",
        lambda m: "~ " * bool(m[1]) + m[2] + " ~" * bool(m[3]),
        text,
    )
    return _WORD.sub(lambda word: _IN_JINJA.get(word[0], word[0]), text)


def _keeping(text: str, pattern: str) -> str:
    """The template, with the parts that our formats would trim or misread as Jinja strings."""
    return re.sub(
        pattern, lambda part: f"{{{{ {json.dumps(part[0], ensure_ascii=False)} }}}}", text
    )
