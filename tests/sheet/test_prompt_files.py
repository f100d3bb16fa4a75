"""Prompts that are conversations, Jinja or Prompty."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalsheet.errors import InputError
from evalsheet.sheet.prompt_files import prompt_of, source_of
from evalsheet.sheet.yaml_text import parse_yaml

COLUMNS = ("input", "city", "expected")
CHAT = """\
temperature: 0
messages:
  - role: system
    content: "You sell in {{ city }}. Answer as {name}."
  - {role: user, content: Hi}
  - {role: assistant, content: Hello}
  - role: user
    content: "{{input}}"
"""
PROMPTY = """\
---
name: shop
---
system:
You sell in {{ city }}. Answer as {name}.
user:
Hi
assistant:
Hello
user:
{{ input }}
"""
AS_JSON = json.dumps(
    [
        {"role": "developer", "content": "You sell in {city}. Answer as {{name}}."},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": [{"type": "text", "text": "Hello"}]},
        {"role": "user", "content": "{input}"},
    ]
)


def filled(name, text, cell="q", **others):
    source = json.loads(json.dumps(source_of(name, {name: text, **others}.get, name)))
    return prompt_of(source, COLUMNS, name, text=text).fill({"input": cell, "city": "Ulm"}, "a")


@pytest.mark.parametrize(
    ("name", "text"), [("p.yaml", CHAT), ("p.prompty", PROMPTY), ("p.json", AS_JSON)]
)
@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(
    parts=st.lists(
        st.sampled_from(["\nsystem:\n", "{{ city }}", "{city}", '"', "{% x %}", "- a: "])
    )
)
def test_a_cell_is_only_ever_text(name, text, parts):
    system, earlier, last = filled(name, text, cell := f"<{''.join(parts)}>")
    assert (system, last) == ("You sell in Ulm. Answer as {name}.", cell)
    assert [(turn.role, turn.text) for turn in earlier] == [("user", "Hi"), ("assistant", "Hello")]


def test_jinja_has_loops_json_and_includes():
    text = "{% for item in input | fromjson %}{% include 'parts/row.j2' %}{% endfor %}\n"
    others = {"./parts/row.j2": "{{ loop.index if loop is defined }}{{ item.n }} in {{ City }};\n"}
    assert filled("p.j2", text, '[{"n": "a"}, {"n": "b"}]', **others).text == "a in Ulm;b in Ulm;"


def test_json_that_holds_no_messages_is_text():
    assert (
        filled("p.json", '{"task": "{input}", "role": "cook"}').text
        == '{"task": "q", "role": "cook"}'
    )


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("p.txt", "{input}\n{% if city %}", "p.txt, line 2: .* is Jinja"),
        ("p.j2", "a\n{{ inptu }}", "line 2: the sheet has no column inptu. Did you mean input"),
        ("p.j2", "{{ expected }}", "answer key"),
        ("p.j2", "a\n{% if input %}", "line 2"),
        ("p.j2", "a\n{{ input | fromjson }}", "line 2, for a: fromjson"),
        ("p.j2", "{{ input | shout }}", "line 1: No filter named"),
        ("p.j2", "{% include '../.env' %}", "outside the prompt's folder"),
        ("p.j2", "{% include input %}", "in quotes"),
        ("p.j2", "{% include 'gone.j2' %}", "no file gone.j2"),
        ("p.j2", "{{ input.__class__.__mro__ }}", "unsafe"),
        (
            "p.j2",
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
            "steps",
        ),
        ("p.j2", "{{ input * 10**10 }}", "limit"),
        ("p.j2", "{{ 9 ** (9 ** 9) }}", "limit"),
        ("p.j2", "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
        ("p.yaml", "- role: user\n  content: {input}", r"line 2 \(message 1\): .* quotes"),
        ("p.yaml", "- role: user\n  content: {{input}}", "line 2 is not YAML"),
        ("p.yaml", "- role: user\n  content: a {inptu}", "line 2 .*names no column"),
        ("p.yaml", "- role: user\n  content: a {{ input | upper }}", r"\.prompty"),
        ("p.yaml", "- role: system\n  content: a {input}", "--system"),
        ("p.yaml", "chat:\n- role: user\n  content: a {input}", "under `messages`"),
        ("p.yaml", "- role: user\n  content: a\n  content: b", "line 3: content is set twice"),
        ("p.prompty", '---\n---\nsystem:\nS\nuser[name="Bo"]:\nx', "line 5: .* alone on its line"),
        ("p.prompty", "---\n---\nsystem: S\nuser: {{ input }}", "line 3: .* alone on its line"),
        ("p.yaml.j2", "- role: user\n  content: {{ input }}", "one text"),
        ("p.json", '{"system": "S", "messages": [{"role": "user", "content": "a"}]}', "first"),
        ("p.json", '[{"role": "user", "content": {input}}]', "not JSON"),
        ("p.prompty", "---\n---\nuser:\n{{ turn.role }}:\n", "line 4: a cell cannot start"),
    ],
)
def test_a_mistake_is_named_with_its_line(name, text, said):
    with pytest.raises(InputError, match=said):
        filled(name, text)


def test_yaml_keeps_text_as_text_and_cannot_explode():
    assert parse_yaml("[no, 007, 2024-03-05, 1:30, 7, 0.5, true, ~]", "f") == [
        *("no", "007", "2024-03-05", "1:30", 7, 0.5, True, None)
    ]
    assert parse_yaml("{q: Is it open? Why?, a: b}", "f") == {"q": "Is it open? Why?", "a": "b"}
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    for text in ("\n".join(["a0: &a0 x", *levels]), "&a [*a]"):
        with pytest.raises(InputError, match="over the limit"):
            parse_yaml(text, "f")
    with pytest.raises(InputError, match="not YAML"):
        parse_yaml("!!python/name:os.getcwd", "f")


def test_a_conversation_is_sent_shown_recorded_and_kept_from_the_judge(suite, server):
    suite.write("p.yaml", CHAT)
    history = json.dumps([{"role": "user", "content": "A"}, {"role": "assistant", "content": "B"}])
    suite.sheet(
        "a,[[x]],Is kind.,llm_rubric,Ulm,",
        'b,[[x]],x,contains,Ulm,"' + history.replace('"', '""') + '"',
        header="id,input,expected,assertion_type,city,eval_history",
    )
    flags = ("--prompt", "p.yaml", "--judge", "chat:judge", "--workers", 1)
    done = suite("run", *server.flags(), *flags, "--record", "recorded.jsonl")
    assert done.err.count("(temperature) are not applied") == 1
    _, judged, second = server.seen
    assert [turn["content"] for turn in second.body["messages"]][1:] == [
        "Hi",
        "Hello",
        "A",
        "B",
        "[[x]]",
    ]
    assert "Hello" not in judged.prompt and "Hello" in suite("show", "a").out
    assert suite("run", "--prompt", "p.yaml", "--json").json["passed"] == 2
    suite.write("app.py", "def answer(prompt):\n    return prompt\n")
    refused = suite("run", "--model", "python:app.py:answer", *flags, *server.flags()[2:], code=2)
    assert "only the prompt's last message" in refused.err


def test_an_included_file_is_part_of_the_version_that_the_gate_asks(suite, server):
    suite.write("prompts/p.j2", "{% include 'tone.j2' %} {{ input }}")
    suite.write("prompts/tone.j2", "[[yes]]")
    suite.write(
        "evalsheet.toml", f'prompt = "prompts/p.j2"\nmodel = "chat:m"\nbase_url = "{server.url}"'
    )
    suite.sheet("a,q,yes,exact_match")
    suite("run")
    suite("regress", "--update")
    suite.commit()
    suite.write("prompts/tone.j2", "[[no]]")
    assert "prompt changed" in suite("regress", code=2).err
    for command in (("ci", "--against", "HEAD"), ("regress",)):
        assert "BROKE" in suite(*command, code=1).out
    assert [seen.prompt for seen in server.seen].count("[[yes]] q") > 2
