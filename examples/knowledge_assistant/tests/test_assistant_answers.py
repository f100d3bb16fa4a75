import pytest
from assistant.answers import objection
from assistant.contract import SettingsError
from assistant.documents import load_chunks

CONTEXT = {"fee#1": "The fee is $1,250.50 a year.", "bn#1": "ডেলিভারি চার্জ ৬০ টাকা।"}


@pytest.mark.parametrize(
    ("claim", "citation", "expected"),
    [
        ("The fee is 1250.5 a year.", "fee#1", None),
        ("The fee is $250.50 a year.", "fee#1", "unsupported_number"),
        ("চার্জ 60 টাকা।", "bn#1", None),
        ("চার্জ ৭০ টাকা।", "bn#1", "unsupported_number"),
        ("Yes.", "fee#1", "unrelated_citation"),
        ("The fee is waived for students.", "fee#1", "unsupported_words"),
        ("The fee is 1250.5 a year.", "fee#2", "unknown_citation"),
    ],
)
def test_a_claim_is_held_against_its_source(claim, citation, expected):
    assert objection(claim, [citation], CONTEXT) == expected


def test_a_page_saved_on_windows_gives_the_same_chunks(tmp_path):
    page = "# Fees\n\nOne\nparagraph.\n\nAnother.\n"
    (tmp_path / "fees.md").write_bytes(page.replace("\n", "\r\n").encode("utf-8-sig"))
    assert [(chunk.id, chunk.text) for chunk in load_chunks(tmp_path)] == [
        ("fees#1", "Fees: One paragraph."),
        ("fees#2", "Fees: Another."),
    ]


def test_a_page_in_another_encoding_is_named(tmp_path):
    (tmp_path / "fees.md").write_bytes("Café".encode("cp1252"))
    with pytest.raises(SettingsError, match=r"fees\.md is not UTF-8"):
        load_chunks(tmp_path)
