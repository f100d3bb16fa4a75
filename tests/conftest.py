import pytest
from harness import Folder
from loopback import Server


@pytest.fixture
def suite(tmp_path):
    """A folder with the prompt `{input}`. The test adds the sheet."""
    folder = Folder(tmp_path / "suite")
    folder.write("prompts/v1.txt", "{input}\n")
    return folder


@pytest.fixture
def starter(tmp_path):
    folder = Folder(tmp_path / "starter")
    folder("init")
    return folder


@pytest.fixture
def server():
    with Server() as running:
        yield running
