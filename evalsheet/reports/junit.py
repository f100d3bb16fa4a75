"""The results as JUnit XML, for the test tab of a CI server: one test case a row."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from evalsheet.core.records import NOT_GRADED, Result
from evalsheet.core.text import clip, visible
from evalsheet.reports.findings import Findings

_TAGS = {"fail": "failure", "error": "error"}
_MOST_CHARACTERS = 4000  # of one text; CI servers refuse large files


def _add(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    child = SubElement(parent, tag, {name: visible(value) for name, value in attributes.items()})
    child.text = visible(text) or None
    return child


def _suite(**properties: str) -> Element:
    suite = Element("testsuite", name="evalsheet")
    parent = _add(suite, "properties")
    for name, value in properties.items():
        _add(parent, "property", name=name, value=value)
    return suite


def _add_gate(suite: Element, tag: str, why: str) -> None:
    case = _add(suite, "testcase", classname="evalsheet", name="gate")
    _add(case, tag, why, message=clip(why, 300))


def story(findings: Findings, result: Result) -> str:
    """A failed case in a few lines: why, its input, what was expected, and the replies."""
    parts = {
        "Why": result.reason,
        "Input": result.input,
        f"Expected ({result.assertion_type})": result.expected,
        "Reply": result.actual,
    }
    if before := findings.before(result.id):
        parts[f"Baseline ({before.status})"] = before.answer
    return "\n".join(
        f"{title}: {text[:_MOST_CHARACTERS]}{'…' * (len(text) > _MOST_CHARACTERS)}"
        for title, text in parts.items()
    )


def _document(suite: Element) -> str:
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    counts = {name: str(len(list(suite.iter(tag)))) for name, tag in tags.items()}
    suite.attrib |= counts
    root = Element("testsuites", {name: counts[name] for name in ("tests", "failures", "errors")})
    root.append(suite)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def junit_report(findings: Findings) -> str:
    """A test case for each row, and one for the gate if no row shows why it is not GO."""
    summary = findings.run.summary
    suite = _suite(verdict=findings.verdict, score=str(summary["score"]), model=summary["model"])
    for result in findings.run.results:
        case = _add(suite, "testcase", classname=result.category or "evalsheet", name=result.id)
        message = clip(result.reason, 300)
        if result.status in NOT_GRADED:
            _add(case, "skipped", message=message or "it has no check yet")
        elif result.status != "pass":
            label = findings.labels[result.id]
            label = "failed" if label == "edited and failing" else label  # its documented type
            _add(case, _TAGS[result.status], story(findings, result), message=message, type=label)
    reasons = "\n".join(findings.reasons)
    # Deleting the one failing test leaves no red row, and the tab must not turn green for it.
    if findings.verdict == "BLOCK" and not summary["failed"]:
        _add_gate(suite, "failure", reasons)
    elif findings.verdict == "NO VERDICT" and not summary["errors"]:
        _add_gate(suite, "error", reasons)
    _add(suite, "system-out", f"{findings.verdict}\n{reasons}".rstrip())
    return _document(suite)


def junit_without_verdict(problem: str) -> str:
    """The document for a gate that could not decide."""
    suite = _suite(verdict="NO VERDICT")
    _add_gate(suite, "error", problem[:_MOST_CHARACTERS])
    return _document(suite)


def junit_unchanged(why: str) -> str:
    """The document for a change that the suite cannot see."""
    suite = _suite(verdict="GO")
    _add_gate(suite, "skipped", why)
    return _document(suite)
