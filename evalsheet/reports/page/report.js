"use strict";
// Text from a sheet or a model enters the page only through el(), and so only as text.

const PAGE = 50;
const MOST_COMPARISONS = 4e6; // past this, all between the common start and end is marked
const OUTCOMES = { pass: "passed", fail: "failed", error: "error", skip: "not run" };
// Control characters, and the marks that reorder text.
const UNSAFE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

const $ = (id) => document.getElementById(id);
const { starts, replayed, cases } = JSON.parse($("data").textContent);
cases.forEach((item, place) => (item.place = place));

const number = (value) => value.toLocaleString("en");
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const clip = (text) => (text.length > 140 ? text.slice(0, 139) + "…" : text);
const folded = (text) => text.normalize("NFC").toLowerCase();
const escaped = (mark) => "\\u" + mark.charCodeAt(0).toString(16).padStart(4, "0");

function el(name, attributes, ...children) {
  const node = document.createElement(name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  for (const child of children.flat(Infinity).filter(Boolean)) {
    node.append(typeof child === "string" ? child.replace(UNSAFE, escaped) : child);
  }
  return node;
}

const tag = (label) => el("span", { class: "tag", "data-label": label }, capital(label));

// Before and after

/** For two lists of words, which of each are in their longest common subsequence. */
function common(a, b) {
  const kept = [a.map(() => false), b.map(() => false)];
  const keep = (i, j) => (kept[0][i] = kept[1][j] = true);
  let [start, n, m] = [0, a.length, b.length];
  while (start < n && start < m && a[start] === b[start]) keep(start, start++);
  while (start < n && start < m && a[n - 1] === b[m - 1]) keep(--n, --m);
  [n, m] = [n - start, m - start];
  if (!n || !m || n * m > MOST_COMPARISONS) return kept;
  const same = (i, j) => a[start + i] === b[start + j];
  const table = new Uint16Array((n + 1) * (m + 1));
  const at = (i, j) => table[i * (m + 1) + j];
  for (let i = n - 1; i >= 0; i--) {
    for (let j = m - 1; j >= 0; j--) {
      table[i * (m + 1) + j] = same(i, j) ? at(i + 1, j + 1) + 1 : Math.max(at(i + 1, j), at(i, j + 1));
    }
  }
  for (let i = 0, j = 0; i < n && j < m; ) {
    if (same(i, j)) keep(start + i++, start + j++);
    else if (at(i + 1, j) >= at(i, j + 1)) i++;
    else j++;
  }
  return kept;
}

/** The two texts as elements, with the words that only one of them has marked. */
function marked(before, now) {
  const words = [before, now].map((text) => text.match(/[\p{L}\p{M}\p{N}]+|[^]/gu) ?? []);
  return common(...words).map((kept, side) => {
    const runs = [];
    words[side].forEach((word, n) => {
      // A lone space that both sides have would only chop one change into several.
      const changed = !kept[n] || (word === " " && kept[n - 1] === false && kept[n + 1] === false);
      if (runs.at(-1)?.changed === changed) runs.at(-1).text += word;
      else runs.push({ changed, text: word });
    });
    const nodes = runs.map(({ changed, text }) => (changed ? el(side ? "ins" : "del", {}, text) : text));
    return el("pre", { class: side ? "now" : "before" }, nodes);
  });
}

for (const before of document.querySelectorAll(".card .before")) {
  const now = before.closest(".sides").querySelector(".now");
  const sides = marked(before.textContent, now.textContent);
  before.replaceWith(sides[0]);
  now.replaceWith(sides[1]);
}

// The drawer

const part = (title, ...content) => el("section", {}, el("h3", {}, title), content);
const pre = (text) => el("pre", {}, text);
const line = (...content) => el("p", { class: "text" }, content);

function replies(item) {
  if (!item.before) return part("Reply", pre(item.actual));
  const titles = [`Before (${OUTCOMES[item.before[0]]})`, `Now (${OUTCOMES[item.status]})`];
  const sides = marked(item.before[1], item.actual);
  return el("div", { class: "sides" }, sides.map((side, n) => el("div", {}, el("h3", {}, titles[n]), side)));
}

function attemptParts(attempt, n, all) {
  const run = all.length > 1 ? `, run ${n + 1}` : "";
  const unknown = replayed ? "None: the reply was replayed." : "Not recorded here.";
  const checks = attempt.checks.map(([status, kind, field, expected, reason]) => [
    line(tag(OUTCOMES[status]), el("code", {}, kind, field && ` on ${field}`), ": ", expected),
    reason && el("p", { class: "text quiet" }, reason),
  ]);
  return [
    attempt.raw !== null && part(`Reply in full${run}`, pre(attempt.raw)),
    part(`Checks${run}`, checks),
    attempt.judge.map(([score, reason, calls]) =>
      part(
        `The judge${run}`,
        score === null ? calls.map(([raw]) => pre(raw)) : line(el("b", {}, `${score} of 5. `), reason),
        calls.map(([, call]) => call && el("p", { class: "quiet" }, call)),
      ),
    ),
    attempt.call !== null && part(`Tokens and cost${run}`, line(attempt.call || unknown)),
  ];
}

function openDrawer(item) {
  const answered = item.status !== "skip" && (item.status !== "error" || item.actual);
  const system = starts.system + (item.system ?? "");
  const judged = item.attempts.some((attempt) => attempt.judge.length);
  const content = [
    part("Input", el("p", { class: "text asked", dir: "auto" }, item.input)),
    item.status === "skip" && part("Skipped because", line(item.reason)),
    answered && replies(item),
    item.runs && part("Runs", line(`Passed ${item.runs.join(" of ")}.`)),
    item.again && part("Asked again", line(`Passed ${item.again.join(" of ")}.`)),
    item.judgeScore && !judged && part("The judge", line(`${item.judgeScore} of 5.`)),
    item.attempts.map(attemptParts),
    "prompt" in item && [
      system && part("System prompt", pre(system)),
      part("Exact prompt", el("pre", { id: "prompt" }, starts.prompt + item.prompt)),
    ],
  ];
  $("drawer-title").replaceChildren(tag(item.label), el("span", {}, item.id));
  $("details").replaceWith(el("div", { id: "details" }, content));
  $("drawer").showModal();
  $("drawer").scrollTop = 0;
}

document.addEventListener("click", ({ target }) => {
  const opener = target.closest("[data-case]");
  if (opener) openDrawer(cases[opener.dataset.case]);
  // A click on the backdrop reaches the dialog itself.
  else if (target === $("drawer") || target === $("close")) $("drawer").close();
});

// Search and filters

const tests = { all: () => true };
for (const { label } of cases) tests[label] ??= (item) => item.label === label;
tests["reply changed"] = (item) =>
  item.before && ["pass", "fail"].includes(item.status) && item.before[1] !== item.actual;
const categories = [...new Set(cases.map((item) => item.category))].filter(Boolean).sort();
let chosen = "all";
let matching = [];

function row(item) {
  const answer = item.status === "error" || item.status === "skip" ? item.reason : item.actual;
  return el(
    "tr",
    { "data-case": item.place },
    el("td", {}, tag(item.label)),
    el("td", {}, el("button", { class: "id" }, clip(item.id))),
    el("td", { dir: "auto" }, clip(item.input)),
    el("td", {}, clip(answer)),
  );
}

function showMore(most) {
  const shown = $("rows").children.length;
  $("rows").append(...matching.slice(shown, shown + most).map(row));
  const now = $("rows").children.length;
  $("showing").textContent = now ? `Showing ${number(now)} of ${number(matching.length)}` : "No case matches.";
  $("more").hidden = now === matching.length;
}

function filter() {
  const words = folded($("search").value).split(/\s+/).filter(Boolean);
  const category = categories[$("category").selectedIndex - 1];
  const text = (item) =>
    (item.text ??= folded([item.id, item.category, item.input, item.expected, item.actual, item.reason].join("\n")));
  const found = cases.filter(
    (item) => (!category || item.category === category) && words.every((word) => text(item).includes(word)),
  );
  for (const button of $("labels").children) {
    button.textContent = `${capital(button.value)} ${number(found.filter(tests[button.value]).length)}`;
    button.setAttribute("aria-pressed", button.value === chosen);
  }
  matching = found.filter(tests[chosen]);
  $("rows").replaceChildren();
  showMore(PAGE);
}

for (const name of Object.keys(tests).filter((name) => cases.some(tests[name]))) {
  $("labels").appendChild(el("button", { value: name })).addEventListener("click", () => {
    chosen = name;
    filter();
  });
}
for (const name of categories) $("category").append(el("option", {}, name));
$("search").addEventListener("input", filter);
$("category").addEventListener("change", filter);
$("more").addEventListener("click", () => showMore(4 * PAGE));
$("browser").hidden = false;
filter();
