"""A month of a team's pull requests, in a real repository, against a noisy loopback model.

Each change gets the right verdict, and at most one command settles it.
"""

import random
import shlex
from collections import Counter
from subprocess import CalledProcessError

import pytest
from harness import Folder

STEADY = [f"steady-{n:02}" for n in range(14)]
SHAKY = [f"shaky-{n}" for n in range(6)]
HARD = ["hard-0", "hard-1"]
WORDS = ("broke", "worse", "drift", "gaps", "renamed", "removed", "edited")


class NoisyModel:
    """A prompt that says "spoil X" breaks case X, and one that says "teach X" fixes it.

    The draws are seeded by the prompt and by how often it was asked, so threads change nothing.
    """

    def __init__(self, lock):
        self.lock, self.asked, self.forgotten = lock, Counter(), set()

    def __call__(self, seen):
        instructions, _, name = seen.prompt.strip().rpartition(" ")
        chance = {"steady": 0.995, "shaky": 0.6, "hard": 0}[name.partition("-")[0]]
        if f"teach {name}" in instructions:
            chance = 0.995
        if f"spoil {name}" in instructions or name in self.forgotten:
            chance = 0
        with self.lock:
            self.asked[seen.prompt] += 1
            draw = random.Random(f"{seen.prompt} {self.asked[seen.prompt]}").random()
        return "yes" if draw < chance else "no"


class Team(Folder):
    def branch(self, name, says=""):
        self.git("switch", "-q", "-c", name, "main")
        if says:
            self.edit("prompts/v1.txt", "{input}", f"{says}. {{input}}")

    def gate(self, code=0):
        """What CI does. Returns what it found among the cases that are not noise."""
        self.commit()
        self.verdict = self("regress", "--against", "main", "--json", code=code).json
        found = {word: [n for n in self.verdict[word] if n not in SHAKY] for word in WORDS}
        assert not {*self.verdict["broke"], *self.verdict["worse"]} & set(SHAKY)
        return {word: names for word, names in found.items() if names}

    def check(self, code=0, *flags):
        self("run", *flags)
        return self.gate(code)

    def merge(self):
        self.commit()
        self.git("branch", "-f", "main", "HEAD")

    def add_row(self, name):
        self.write("tests.csv", self.read("tests.csv") + f"{name},{name},yes,exact_match\n")


def test_a_month(tmp_path, server):
    team, model = Team(tmp_path), NoisyModel(server.lock)
    server.answer = model
    team("init")
    for name in ("baseline.json", "recorded.jsonl"):
        (team / name).unlink()
    team.write("prompts/v1.txt", "Answer. {input}\n")
    settings = f'model = "chat:m"\nbase_url = "{server.url}"\n'
    team.write("evalsheet.toml", team.read("evalsheet.toml") + settings)
    rows = (f"{name},{name},yes,exact_match" for name in (*STEADY, *SHAKY, *HARD))
    team.sheet(*rows, header="id,input,expected,assertion_type")
    team.accept()
    team.commit()

    noise = 0
    for day in range(4):
        team.branch(f"harmless-{day}", f"Wording {day}")
        assert team.check() == {}
        noise += len(team.verdict["flaky"] + team.verdict["drift"])
        team.merge()
    assert noise >= 2, "the model was too steady to prove anything"

    team.branch("a-real-break", "spoil steady-00")
    assert team.check(1) == {"broke": ["steady-00"]}

    team.branch("rows-from-the-web")
    team.add_row("hard-2")
    team.add_row("steady-14")
    assert team.check() == {"gaps": ["hard-2"]}
    team("regress", "--update")  # what the workflow offers after the merge
    team.merge()

    team.branch("a-rename-that-hides-a-break", "spoil steady-14")
    team.edit("tests.csv", "steady-14,steady-14", "tidier,steady-14")
    assert team.check(1) == {"broke": ["tidier"], "renamed": ["tidier"]}

    for name, row in (("theirs", "steady-15"), ("ours", "hard-3")):
        team.branch(name)
        team.add_row(row)
        team("run")
        team("regress", "--update")
        team.commit()
    team.git("branch", "-f", "main", "theirs")
    with pytest.raises(CalledProcessError):
        team.git("merge", "main")
    calls = len(server.seen)
    assert {"tests.csv", "results/results.csv"} <= set(team("resolve", "--json").json["settled"])
    assert team.gate() == {"gaps": ["hard-3"]} and len(server.seen) == calls
    assert {"steady-15", "hard-3"} <= team.statuses().keys()
    team.merge()

    model.forgotten.add("steady-01")
    team.branch("innocent-after-a-drift", "Be brief")
    assert team.check() == {"drift": ["steady-01"]}
    team.merge()
    model.forgotten.clear()

    team.branch("fixes-and-a-break", "teach hard-0, teach hard-1, spoil steady-02")
    assert team.check(1) == {"broke": ["steady-02"]} and set(HARD) <= set(team.verdict["fixed"])
    calls = len(server.seen)
    hint = team("regress", "--against", "main", code=1).out.splitlines()[-1]
    team(*shlex.split(hint.removeprefix("If that is intended: evalsheet ")))
    assert len(server.seen) == calls
    assert team.gate() == {} and team.verdict["accepted"] == [{"id": "steady-02", "reason": "why"}]
    team.merge()

    team.branch("the-fixes-are-protected", "spoil hard-0")
    assert team.check(1) == {"broke": ["hard-0"]}
