"""One real model, on Ollama. Set EVALSHEET_LIVE_MODEL to the name of any model that it has."""

import os

from harness import require


def test_a_real_model_answers_judges_and_is_replayed(suite):
    model = require(os.environ.get("EVALSHEET_LIVE_MODEL"), "Ollama and EVALSHEET_LIVE_MODEL")
    url = os.environ.get("EVALSHEET_LIVE_URL", "http://127.0.0.1:11434/v1")
    live = ["--model", f"ollama:{model}", "--base-url", url, "--timeout", 240, "--workers", 1]
    live += ["--temperature", 0, "--judge-temperature", 0, "--judge-max-tokens", 200]
    suite.sheet(
        "known,What is the capital of France? Answer in one sentence.,Paris,contains",
        "unknowable,What is the capital of France? Answer in one sentence.,Zanzibar,contains",
        "judged,What is the capital of France? Answer in one sentence.,Names Paris,llm_rubric",
    )
    summary = suite("run", *live, "--record", "recorded.jsonl", "--json").json
    results = suite.results()
    assert (results["known"]["status"], results["unknowable"]["status"]) == ("pass", "fail")
    assert results["judged"]["judge_score"] in list("12345")
    assert summary["calls"] == 1 and summary["spend"]["model"]["output_tokens"] > 0

    suite("run", "--judge-max-tokens", 200)
    assert suite.results() == results

    suite("run", *live, "--max-tokens", 2, "--only", "known")
    assert "cut off" in suite.results(".evalsheet/partial")["known"]["reason"]
    assert "Check --model" in suite("run", *live, "--model", "ollama:absent", code=3).out
