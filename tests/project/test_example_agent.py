"""The order agent runs from its recording alone. Its README's commands are run by test_docs.py."""

import shutil

from harness import ROOT, Folder

EXAMPLE = ROOT / "examples/order_agent"


def test_it_gives_its_tracked_results_with_no_key_and_no_provider(tmp_path, server):
    untracked = shutil.ignore_patterns(".evalsheet", "results")
    suite = Folder(shutil.copytree(EXAMPLE, tmp_path / "agent", ignore=untracked))
    suite("run", env={"OPENAI_API_KEY": "", "OPENAI_BASE_URL": server.url})
    assert server.seen == []
    for name in ("results/results.csv", "results/checks.csv", "results/summary.json"):
        assert (suite / name).read_bytes() == (EXAMPLE / name).read_bytes()
    assert "evalsheet" not in suite.read("agent.py")
