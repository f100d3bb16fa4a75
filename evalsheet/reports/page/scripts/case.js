// All that one run did with one case. The report and the matrix both show a case through this.

const OUTCOMES = { pass: "passed", fail: "failed", error: "error", skip: "not run", unscored: "unscored" };

const hasReply = (item) => (item.status === "error" ? Boolean(item.actual) : !["skip", "removed"].includes(item.status));
const hasNewReply = (item) => hasReply(item) && item.before?.answer !== undefined;
const inputPart = (item) => part("Input", el("p", { class: "text asked", dir: "auto" }, item.input));

/** Those that were not met come first. */
function checkLines(checks) {
  const isUnmet = ({ status }) => status === "fail" || status === "error";
  return [...checks.filter(isUnmet), ...checks.filter((check) => !isUnmet(check))].map((check) => [
    el(
      "p",
      { class: "text check" },
      tag(OUTCOMES[check.status]),
      el("b", {}, check.demand, check.expected && ": "),
      bdi(check.expected),
    ),
    check.reason && el("p", { class: `text ${isUnmet(check) ? "why" : "quiet"}` }, sentence(check.reason)),
  ]);
}

/** The reply beside the baseline's if they differ. Else it is shown once, here or as the last turn. */
function replyPart(item, attempt) {
  if (hasNewReply(item)) {
    const titles = [`Before (${OUTCOMES[item.before.status]})`, `Now (${OUTCOMES[item.status]})`];
    return sideBySide(titles, [item.before.answer, item.actual]);
  }
  const title = item.before ? "Reply, the same as before" : "Reply";
  return hasReply(item) && !attempt?.exchange && part(title, pre(item.actual));
}

function judgeLines(attempt) {
  return (attempt.judge ?? []).map(({ score, reason, calls }) => [
    score === null ? calls.map(([raw]) => pre(raw)) : [el("b", {}, `${score} of 5`), prose(reason)],
    calls.map(([, call]) => call && quiet(call)),
  ]);
}

function attemptParts(attempt, run) {
  const unknown = run.replayed ? "None: the reply was replayed." : "Not recorded.";
  return [
    attempt.rebuilt && el("p", { class: "quiet missing" }, report.missing),
    attempt.exchange &&
      part(attempt.rebuilt ? "The turns that were kept" : "The whole exchange", exchange(attempt.exchange, attempt.faults)),
    "raw" in attempt && part("Reply in full", pre(attempt.raw)),
    attempt.judge && part("The judge", judgeLines(attempt)),
    "call" in attempt && part("Tokens and cost", prose(attempt.call || unknown)),
  ];
}

function otherRepeat(attempt, n, run) {
  return el(
    "div",
    { class: "parts repeat" },
    part(`Run ${n + 1} (${OUTCOMES[attempt.status]})`, checkLines(attempt.checks)),
    "call" in attempt && !attempt.exchange && !("raw" in attempt) && quiet("The same reply."),
    attemptParts(attempt, run),
  );
}

/** An edited or removed test as the baseline has it. Its answer stays with its own question. */
function earlierTest(item) {
  const { was } = item;
  return el(
    "section",
    { id: "earlier", class: "panel" },
    el("h2", {}, item.status === "removed" ? "The test that was removed" : "What changed in the test"),
    was.parts.map(([name, then, now]) =>
      now === null ? part(name, prose(then)) : sideBySide([`${name} before`, `${name} now`], [then, now]),
    ),
    "answer" in was && part(`The reply to the earlier test (${OUTCOMES[was.status]})`, pre(was.answer)),
  );
}

function promptParts(item, run, open) {
  const folding = (title, name, text) =>
    el("details", open ? { open: "" } : {}, el("summary", {}, title), el("pre", { class: name, dir: "auto" }, text));
  const system = run.starts.system + (item.system ?? "");
  return [
    system && folding("System prompt", "system", system),
    folding("Exact prompt", "prompt", run.starts.prompt + item.prompt),
  ];
}

/** The reason comes first, since any other part may be very long. `alone` is for the only run on show. */
function caseParts(item, run, { alone }) {
  const meanings = [item.label, ...(item.also ?? [])].map((label) => report.labels[label]?.[1]);
  const deciding = item.deciding ?? 0;
  const attempt = item.attempts[deciding];
  const which = item.attempts.length > 1 ? `, in run ${deciding + 1}` : "";
  return [
    quiet(meanings.filter(Boolean).join(" ")),
    item.renamedFrom && part("Renamed from", prose(item.renamedFrom)),
    item.accepted && part("Accepted because", prose(item.accepted)),
    item.status === "skip" && part("Skipped because", prose(item.reason)),
    attempt && part(`What was expected${which}`, checkLines(attempt.checks)),
    item.lost && part("What got worse", prose(sentence(capital(item.lost)))),
    item.runs && part("Runs", prose(`Passed ${item.runs.join(" of ")}.`)),
    item.again && part("Asked again", prose(`${capital(item.again)}.`)),
    alone && item.status !== "removed" && inputPart(item),
    replyPart(item, attempt),
    attempt && attemptParts(attempt, run),
    item.judgeScore && !attempt?.judge && part("The judge", prose(`${item.judgeScore} of 5`)),
    item.was && earlierTest(item),
    "points" in item && part("Points", prose(`It counts ${item.points} toward the score. Most cases count 1.`)),
    item.attempts.map((other, n) => n !== deciding && otherRepeat(other, n, run)),
    "prompt" in item && promptParts(item, run, alone),
  ];
}
