"""From a source's records to the rows of a sheet, with a list of all that did not carry over."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from evalsheet.core.records import REVIEW, Check
from evalsheet.core.text import as_name, digest, lf, listed, nfc, quoted
from evalsheet.errors import InputError
from evalsheet.sheet.cases import BadCheck, CheckReader, is_reserved
from evalsheet.sheet.table import INDEX
from evalsheet.tools.importing.conversation import (
    Conversation,
    history_cell,
    is_broken,
    logged_reply,
    text_of,
    unpacked,
)
from evalsheet.tools.importing.promptfoo import CannotCarry, checks_of, literal
from evalsheet.tools.importing.selection import (
    USUAL_INPUTS,
    Mapping,
    as_text,
    kept_names,
    likely_answers,
    possible_inputs,
    require_columns,
)
from evalsheet.tools.importing.sources import Record, Source

log = logging.getLogger("evalsheet")

_STRING = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
# A list in a table's cell, as JSON, Python or NumPy writes it.
_WRITTEN_LIST = re.compile(rf"\[\s*+(?:{_STRING}[\s,]*+)*+\]|\[[-\d.]++(?:, [-\d.]++)++\]")
_PLURAL = re.compile(r"answers|aliases|references|targets")
_WHOLE = {"exact_match": "(?i)", "exact_match_cased": ""}  # with the flags of an equal regex
_WITH_ITEMS = re.compile(r"(not_)?contains(_any|_all)?(_cased)?")

# The columns of promptfoo that are mere notes. Its other settings change its results.
_ONLY_NOTES = ("__description", "__metadata", INDEX)
_OF_LANGFUSE = {"projectid", "project_id", "traceid", "trace_id", "htmlpath", "sessionid"}
_OUR_NOTES = ("note_not_imported", "note_system", "note_logged_reply")


@dataclass(frozen=True)
class Checks:
    """What the import needs to know of the suite's checks."""

    default: str  # --assertion-type, for a data set's rows that name none
    read: CheckReader
    take_json: Collection[str]  # those whose `expected` may be a JSON list or object


@dataclass(frozen=True)
class Loss:
    """A value of the source that did not carry over, and why."""

    place: str
    column: str
    value: str
    why: str
    part: str = "column"  # what the source calls `column`

    def __str__(self) -> str:
        value = f" {quoted(self.value, 50)}:" if self.value else ""
        return f"{self.place}, {self.part} {self.column}:{value} {self.why}"


@dataclass(frozen=True)
class Converted:
    """The rows of the new sheet, and what was skipped, renamed or lost on the way."""

    rows: list[list[str]]  # the header first
    skipped: int
    to_review: int
    renamed: dict[str, str]
    lost: list[Loss]
    rules: int = 0

    @property
    def cases(self) -> int:
        """How many of the rows are cases."""
        return len(self.rows) - 1 - self.rules


@dataclass
class _Draft:
    record: Record
    checks: list[Check] = field(default_factory=list)
    lost: list[Loss] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on checks that were imported
    skip: str = ""

    def lose(self, column: str, why: str) -> None:
        """Notes that the record's cell in this column does not carry over."""
        self.lost.append(Loss(self.record.place, column, self.record.cells[column], why))


def convert(source: Source, given: Mapping, checks: Checks) -> Converted:
    """The sheet for a source. A column that is not `given` is chosen by its name or length."""
    if not source.tally.read:
        raise InputError(f"{source.name} has no cases to import.")
    assertions = [column for column in source.columns if column.startswith("__expected")]
    mapping = _completed(source, given, assertions)
    if not source.records:
        raise InputError(f"{source.name}: no record has a user's text in {mapping.input}.")
    checked = bool(mapping.expected or assertions)
    if not checked and checks.default not in ("", REVIEW):
        raise InputError(
            "Name the column of right answers with --expected COLUMN, or leave out "
            f"--assertion-type. It has: {listed(source.columns)}."
        )
    is_log = any(record.conversation for record in source.records)
    is_log |= not checked and "output" in source.columns and bool(_OF_LANGFUSE & {*source.columns})
    replies = _reply_column(source, mapping) if is_log else ""
    _warn_of_columns(source, given, mapping, checked)
    only_variables = source.is_table and not (checked or given.input or is_log)
    is_promptfoo = bool(assertions) or only_variables
    mapped = {*vars(mapping).values(), *assertions, "assertion_type" if mapping.expected else ""}
    mapped.add(replies)
    ours = _OUR_NOTES if is_log else _OUR_NOTES[:1]
    kept = kept_names([column for column in source.columns if column not in mapped], ours)
    drafts, names, after = [], list[str](), list[str]()
    ids = _ids(source, mapping, assertions, is_promptfoo)
    for name, record in zip(ids, source.records, strict=True):
        turns = _turns(record, mapping)
        for number, turn in enumerate(turns, 1):
            is_open = number < len(turns) and not turn.cells.get(mapping.expected)
            asked = replace(mapping, expected="") if is_open else mapping
            drafts.append(_draft(turn, asked, assertions, checks, is_promptfoo))
            after.append(names[-1] if number > 1 else "")
            names.append(f"{name}-turn-{number}" if turns[1:] else name)
    _warn_of_notes(source, drafts)

    most = max(len(draft.checks) for draft in drafts)
    rows = []
    for name, earlier, draft in zip(names, after, drafts, strict=True):
        cells = draft.record.cells
        row = {"id": name, "input": cells[mapping.input], "expected": "", "assertion_type": ""}
        row["category"] = cells[mapping.category] if mapping.category else ""
        for number in range(most):
            check = draft.checks[number] if number < len(draft.checks) else Check("", "")
            suffix = f"_{number + 1}" if number else ""
            row |= {"expected" + suffix: check.expected, "assertion_type" + suffix: check.kind}
        said = draft.record.conversation
        row["eval_history"] = history_cell(said.history) if said else ""
        row["eval_after"] = earlier
        if is_log:
            apart = logged_reply(cells[replies]) if replies else ""
            row["note_logged_reply"] = apart or (said.reply if said else "")
            row["note_system"] = said.system if said else ""
        row |= {new: cells[old] for old, new in kept.items()}
        row["skip"] = draft.skip
        row["note_not_imported"] = "\n".join(loss.value for loss in draft.lost if loss.value)
        rows.append(row)
    unneeded = {
        c for c in ("eval_history", "eval_after", "skip", *ours) if not any(row[c] for row in rows)
    }
    header = [column for column in rows[0] if column not in unneeded]
    renamed = {old: new for new, old in vars(mapping).items() if old} | kept
    return Converted(
        [header, *([lf(row[column]) for column in header] for row in rows)],
        sum(bool(draft.skip) for draft in drafts),
        0 if checked else sum(not draft.skip for draft in drafts),
        {old: new for old, new in renamed.items() if old != new},
        [*_unused_settings(source, kept), *(loss for draft in drafts for loss in draft.lost)],
    )


def _completed(source: Source, given: Mapping, assertions: Sequence[str]) -> Mapping:
    columns = source.columns

    def present(*names: str) -> str:
        return next((name for name in names if name in columns), "")

    expected = given.expected or ("" if assertions else present("expected"))
    # promptfoo may keep its assertions in its config, and only variables in the CSV.
    is_promptfoo = assertions or (source.is_table and not expected)
    variables = possible_inputs(columns, given) if is_promptfoo else []
    if assertions and not variables:  # its checks are elsewhere, whatever the variables are called
        variables = [c for c in columns if c != expected and not c.startswith("__")]
    sizes = {column: sum(len(r.cells[column]) for r in source.records) for column in variables}
    # A context is often the longest, and `faithful` needs it under its own name.
    longest = sorted(variables, key=lambda column: (column == "context", -sizes[column], column))
    is_log = not source.records or any(record.conversation for record in source.records)
    usual = [c for c in (USUAL_INPUTS if is_log else ["input"]) if c != given.expected]
    mapping = Mapping(
        given.id,
        given.input or present(*usual, *longest),
        expected,
        given.category or present("category", "__metadata:category"),
    )
    require_columns(source.name, columns, mapping)
    return mapping


def _draft(
    record: Record, mapping: Mapping, assertions: Sequence[str], checks: Checks, is_promptfoo: bool
) -> _Draft:
    draft, cells = _Draft(record), record.cells
    for column in dict.fromkeys(filter(None, (mapping.expected, *assertions))):
        if not (text := lf(cells[column]).strip()):
            continue
        try:
            if column in assertions:
                typed = checks_of(text, cells, draft.notes.append)
            else:
                typed = _answer_checks(record, column, checks, draft.notes.append)
            draft.checks += [checks.read(check) for check in typed]
        except (CannotCarry, BadCheck) as error:
            draft.lose(column, str(error).rstrip("."))
    if not (mapping.expected or assertions):
        draft.checks.append(Check(REVIEW, ""))
    for column, text in cells.items() if is_promptfoo else ():
        if not column.startswith("__") and text.startswith(("file://", "package:")):
            draft.lose(column, "it names a file or code; paste the text into the cell")
            draft.skip = "its text was not imported"
    if not cells[mapping.input].strip() and not is_promptfoo:
        draft.lose(mapping.input, "it is blank, so nothing is asked")
        draft.skip = "it has no input yet"
    if not record.conversation and is_broken(cells[mapping.input]):
        draft.lose(mapping.input, "it starts as a list of messages, but is cut short or not JSON")
        draft.skip = "its messages could not be read"
    if mapping.input in record.nested:
        draft.notes.append("the input is JSON and is sent as text; --input can name a part of it")
    if not draft.checks:
        draft.skip = "it has no check yet"
        if not draft.lost:
            draft.lose(mapping.expected or assertions[0], "it is blank, so nothing is checked")
    if record.conversation:
        _note_conversation(draft, record.conversation, mapping.input)
    return draft


def _note_conversation(draft: _Draft, conversation: Conversation, column: str) -> None:
    if conversation.attachments:
        why = "its images or files are left out; save them in the suite and name them in eval_files"
        draft.lost.append(Loss(draft.record.place, column, "", why))
        draft.skip = "its images or files were not imported"
    if conversation.used_tools:
        draft.notes.append("tool calls and their results are left out")
    if conversation.has_unknown:
        draft.notes.append("a message with no content or an unknown role is left out")
    if conversation.system:
        draft.notes.append("the system prompt is kept in note_system; only --system sends one")
    if conversation.roles_assumed:
        draft.notes.append("the turns name no speaker, so all are taken as the user's")


def _reply_column(source: Source, mapping: Mapping) -> str:
    """The column in which a log keeps its replies apart from the messages, if it has one."""
    names = {"output", "gen_ai.output.messages"} - {*mapping.named}
    return next((column for column in source.columns if column in names), "")


def _turns(record: Record, mapping: Mapping) -> list[Record]:
    """A record for each question of a list that has no replies, or else just the record."""
    said = record.conversation
    if not (said and said.roles_assumed) or any(role != "user" for role, _ in said.history):
        return [record]
    questions = [*(text for _, text in said.history), said.input]
    answers = unpacked(answer := record.cells.get(mapping.expected, ""))
    nested = [column for column in record.nested if column != mapping.expected]
    if not (isinstance(answers, list) and len(answers) == len(questions)):
        answers, nested = [""] * len(said.history) + [answer], [*record.nested]
    return [
        Record(
            record.place,
            record.cells | {mapping.expected: as_text(right), mapping.input: question},
            nested,
            replace(said, history=(), input=question),
        )
        for question, right in zip(questions, answers, strict=True)
    ]


def _ids(
    source: Source, mapping: Mapping, assertions: Sequence[str], is_promptfoo: bool
) -> list[str]:
    """Hashes of the question and answer, which survive reordering. Ties use the other cells."""
    if mapping.id:
        ids = [nfc(record.cells[mapping.id]).strip() for record in source.records]
        times = Counter(ids)
        if bad := [
            r.place for r, n in zip(source.records, ids, strict=True) if not n or times[n] > 1
        ]:
            raise InputError(
                f"--id: {mapping.id} is blank or repeated in {listed(bad)}. Without --id, "
                "ids are made from the content."
            )
        return ids

    def made_from(record: Record, columns: Sequence[str]) -> str:
        texts = (nfc(lf(record.cells[column])).strip() for column in columns if column)
        history = record.conversation.history if record.conversation else ()
        return "case-" + digest([*sorted(filter(None, texts)), *history])[:10]

    variables = [column for column in source.columns if not column.startswith("__")]
    core = [*variables, *assertions] if is_promptfoo else [mapping.input, mapping.expected]
    short = [made_from(record, core) for record in source.records]
    times, seen, ids = Counter(short), Counter[str](), []
    for record, name in zip(source.records, short, strict=True):
        name = made_from(record, source.columns) if times[name] > 1 else name
        seen[name] += 1
        ids.append(name if seen[name] == 1 else f"{name}-{seen[name]}")
    return ids


def _unused_settings(source: Source, kept: dict[str, str]) -> Iterator[Loss]:
    """promptfoo's settings, and ours in a source that is already laid out as a sheet."""
    for column, name in kept.items():
        theirs = column.startswith("__") and not column.startswith(_ONLY_NOTES)
        ours = "assertion_type" in source.columns and is_reserved(column) and column != "id"
        if (theirs or ours) and name != "fake_reply":
            yield Loss("header", column, "", f"it has no effect here, and is kept as {name}")


def _warn_of_notes(source: Source, drafts: Sequence[_Draft]) -> None:
    places = defaultdict(list)
    for draft in drafts:
        for note in dict.fromkeys(draft.notes):
            places[note].append(draft.record.place)
    for note, where in places.items():
        log.warning(f"{source.name}, {listed(where, 5)}: {note}.")


def _warn_of_columns(source: Source, given: Mapping, mapping: Mapping, checked: bool) -> None:
    if mapping.input == mapping.expected:
        log.warning("--input and --expected are one column, so the model is told the answer.")
    if checked:
        return
    if not given.input and mapping.input not in USUAL_INPUTS:
        log.warning(f"{source.name}: {mapping.input} is taken as the input. --input names another.")
    if answers := [c for c in likely_answers(source.columns) if c != mapping.input]:
        log.warning(
            f"{source.name}: if {answers[0]} holds answers that are known to be right, import "
            f"again with --expected {answers[0]} --force."
        )


# A data set's right answer, or its list of right answers, as checks


def _answer_checks(
    record: Record, column: str, checks: Checks, note: Callable[[str], None]
) -> list[Check]:
    """The checks for an answer. Raises CannotCarry for JSON that would be matched as text."""
    text, is_nested = lf(record.cells[column]).strip(), column in record.nested
    kind = as_name(record.cells.get("assertion_type", "")) or checks.default or "exact_match"
    takes_json = not {kind, kind.removeprefix("not_")}.isdisjoint(checks.take_json)
    if takes_json or not (is_nested or _WRITTEN_LIST.fullmatch(text)):
        return [Check(kind, text)]
    if reply := text_of(unpacked(text)):
        return [Check(kind, reply)]
    if not is_nested and kind.startswith("exact_match") and not _PLURAL.search(column):
        note("the answer is a list, and the reply must equal all of its text")
        return [Check(kind, text)]
    if not (answers := _strings(text, is_nested)):
        raise CannotCarry(f"it is JSON; name one part ({column}.0) or --assertion-type json")
    made = _any_of(kind, answers)
    if len(made) < len(answers) and not re.search("^not_|_any|_all", kind):
        note(
            "any one answer of the list passes; if the reply must be the whole list, use "
            "--assertion-type json"
        )
    return made


def _strings(text: str, is_nested: bool) -> list[str] | None:
    """The different answers in a list of texts or of one number. None for any other JSON."""
    items = unpacked(text)
    if not is_nested and isinstance(items, str):  # NumPy puts no commas between them
        items = unpacked(f"[{','.join(re.findall(_STRING, text))}]")
    if not isinstance(items, list) or any(isinstance(item, list | dict) for item in items):
        return None
    answers = [*dict.fromkeys(filter(None, (lf(as_text(item)).strip() for item in items)))]
    return answers if len(answers) == 1 or all(isinstance(item, str) for item in items) else None


def _any_of(kind: str, answers: list[str]) -> list[Check]:
    if len(answers) == 1 and not re.search("_any|_all", kind):
        return [Check(kind, answers[0])]
    if kind in {f"not_{name}" for name in (*_WHOLE, "regex", "label")}:
        return [Check(kind, answer) for answer in answers]
    if kind in _WHOLE:
        return [Check("regex", f"{_WHOLE[kind]}^(?:{'|'.join(map(literal, answers))})$")]
    if parts := _WITH_ITEMS.fullmatch(kind):
        if any(answer.endswith("\\") for answer in answers[:-1]):
            raise CannotCarry("an answer ends in a backslash, which would join it to the next")
        no, quantity, cased = parts.groups("")
        items = "|".join(answer.replace("|", "\\|") for answer in answers)
        return [Check(f"{no}contains{quantity or '_any'}{cased}", items)]
    # Joined, one pattern's flags would reach the others, and its groups be numbered anew.
    if kind == "regex" and not any(re.search(r"\(\?[a-zA-Z]+\)|\\[1-9g]", a) for a in answers):
        return [Check(kind, "|".join(f"(?:{answer})" for answer in answers))]
    raise CannotCarry(f"it is a list, and {kind} takes one value; use exact_match or contains")
