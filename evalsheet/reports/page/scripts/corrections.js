// What a reviewer's words become: the check that they are offered, and the rows of review.csv.

const KEEP_THE_CHECK = "keep"; // in review.csv, a blank assertion_type
const FREE_CHOICES = ["number", "label", "contains"];
const WORD_BREAKS = new Intl.Segmenter("en", { granularity: "word" });

/** Whether the `number` check takes this. It too ignores currency signs and the width of a sign. */
function isNumber(text) {
  const plain = text.replace(/[\p{Sc}\p{Cf}]/gu, "").replace(/[＋－．／]/g, (wide) => wide.normalize("NFKC"));
  return new RegExp(report.review.number, "u").test(plain);
}

/** A few words that are no sentence, so that a right reply would hold them as they are. */
function isShortAnswer(text) {
  if (text.length > 40 || /\n|[,.!?;:](\s|$)|[，。！？]/.test(text)) return false;
  const words = [...WORD_BREAKS.segment(text)].filter(({ isWordLike }) => isWordLike);
  return words.length >= 1 && words.length <= 3;
}

/** The choice that keeps a check's type. There is none if it cannot take a right answer. */
const choiceToKeep = ({ kind }) => kind && (FREE_CHOICES.includes(kind) ? kind : KEEP_THE_CHECK);

/** How a reply is compared with the correction: as the reviewer chose, or else for free if it can be. */
function comparisonOf({ assertion_type: chosen, expected = "" }, check = {}, reply = "") {
  const kept = choiceToKeep(check);
  if (chosen && (chosen !== KEEP_THE_CHECK || chosen === kept)) return chosen;
  const text = expected.trim();
  if (!isNumber(text) && !isShortAnswer(text)) return "matches_reference";
  const fits = { number: isNumber(text), date: /\d/.test(text) }[check.kind] ?? true;
  if (kept && fits) return kept;
  if (isNumber(text)) return "number";
  return isShortAnswer(reply.trim()) ? "label" : "contains";
}

/** `named` is the position of the check that the reviewer chose, or -1. `target` is the one to correct. */
function correctionOf(item, mark) {
  const positionOf = (wanted) => item.checks.findIndex(({ text }) => text === wanted);
  // A page that is made again may propose another check. The correction stays with its own.
  const typedFor = positionOf(mark.typedFor);
  const named = mark.check ? positionOf(mark.check) : typedFor === item.replaces ? -1 : typedFor;
  const target = named < 0 ? item.replaces : named;
  const check = item.checks[target];
  return { named, target, check, how: comparisonOf(mark, check, casesById.get(item.id).actual) };
}

function cellsOfCorrection({ expected = "" }, how) {
  return { expected, assertion_type: expected.trim() && how !== KEEP_THE_CHECK ? how : "" };
}

function rowOfMark(item, mark) {
  const { input, actual } = casesById.get(item.id);
  const { named, check, how } = correctionOf(item, mark);
  const asNote = () => [mark.note, mark.expected?.trim() && `Should have been: ${mark.expected}`].filter(Boolean).join("\n");
  return {
    id: item.id,
    input,
    actual: actual.slice(0, report.review.longest),
    verdict: mark.verdict,
    ...(check.isRule ? { note: asNote() } : { note: mark.note, ...cellsOfCorrection(mark, how) }),
    check: named < 0 ? "" : String(named + 1),
    checked_now: item.checkedNow,
    fingerprint: item.fingerprint,
  };
}

function saveAsCsv(rows, reviewer, name) {
  const { columns, separator, needsProtection } = report.review;
  const risky = new RegExp(needsProtection, "i");
  const field = (text = "") => `"${(risky.test(text) ? "'" : "") + text.replaceAll('"', '""')}"`;
  const lines = [columns, ...rows.map((row) => columns.map((column) => field({ ...row, reviewer }[column])))];
  const csv = "\ufeff" + lines.map((cells) => cells.join(separator) + "\n").join("");
  const href = URL.createObjectURL(new Blob([csv], { type: "text/csv" }));
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function downloadReview(marks) {
  const rows = [
    ...report.review.items.map((item) => ({ ...rowOfMark(item, marks.get(item.id)), marked_at: marks.timeOf(item.id) })),
    ...marks.added.map((added) => ({ id: added.id, input: added.input.trim(), ...cellsOfCorrection(added, comparisonOf(added)) })),
  ];
  saveAsCsv(rows, marks.reviewer, report.review.file);
  marks.setSent();
}

function downloadStranded(marks) {
  const { stranded } = marks;
  saveAsCsv([...stranded.values()], marks.reviewer, `earlier-${report.review.file}`);
  marks.setSent([...stranded.keys()]);
}
