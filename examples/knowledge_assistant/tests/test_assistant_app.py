"""The six parts joined, with the real embedding model and recorded replies."""

import json
import os

import pytest
from assistant import app, cli, settings
from assistant.contract import SettingsError


@pytest.fixture(autouse=True)
def no_personal_settings(monkeypatch, tmp_path):
    monkeypatch.setattr(settings, "HOME", tmp_path)
    for name in list(os.environ):
        if name.startswith("ASSISTANT_") or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)


@pytest.fixture
def ask():
    try:
        return app.build()
    except SettingsError as error:
        if os.environ.get("EVALSHEET_REQUIRE_ALL") == "1" or "downloaded" not in str(error):
            raise
        pytest.skip("the embedding model is not available")


def test_both_flows_and_an_unrecorded_question(ask, capsys):
    assert cli.main(["answer", "How many days do I have to return an item?"], lambda: ask) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["citations"] == ["returns#1"]
    assert "30 days" in result["answer"]

    assert cli.main(["agent", "What is 37 times 43?"], lambda: ask) == 0
    assert "1591" in json.loads(capsys.readouterr().out)["answer"]

    assert cli.main(["agent", "Nobody has recorded this."], lambda: ask) == 3
    assert "set ASSISTANT_PROVIDER" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ASSISTANT_PROVIDER=antropic", "must be one of: recorded, ollama"),
        ("ASSISTANT_PROVIDER=openai", "OPENAI_API_KEY is not set"),
        ("ASSISTANT_MAX_CALLS=lots", "whole number"),
    ],
)
def test_a_bad_setting_is_explained(tmp_path, capsys, line, message):
    (tmp_path / ".env").write_text(line, encoding="utf-8-sig")
    assert cli.main(["answer", "Hi"], app.build) == 2
    assert message in capsys.readouterr().err


def test_a_key_goes_only_to_its_own_provider(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hush")
    monkeypatch.setenv("ASSISTANT_PROVIDER", "ollama")
    assert settings.read_settings().api_key == ""
    monkeypatch.setenv("ASSISTANT_PROVIDER", "openai")
    assert settings.read_settings().api_key == "hush"
    assert "hush" not in repr(settings.read_settings())


@pytest.mark.parametrize(("text", "shown"), [("ঢাকা", "ঢাকা"), ("\x1b\x9b2J", r"\u001b\u009b2J")])
def test_a_reply_is_readable_but_cannot_drive_the_terminal(capsys, text, shown):
    assert cli.main(["answer", "Hi"], lambda: lambda question, mode: {"answer": text}) == 0
    assert shown in capsys.readouterr().out
