// The table of cases, with its search and filters.

const PAGE = 50;
const NO_CATEGORY = report.noCategory;

const folded = (text) => text.normalize("NFC").toLowerCase();
const categoryOf = (item) => item.category || NO_CATEGORY;
const categories = [...new Set(report.cases.map(categoryOf))].sort();

// A cell of a confusion table is a filter too, whose button shows only while it is chosen.
const cells = new Map((report.cells ?? []).map(([name, ids]) => [name, new Set(ids)]));
const filters = new Map([
  ["all", (item) => item.status !== "removed" || Boolean(route.search)],
  ["all failing", (item) => item.status === "fail"],
  ...Object.keys(report.labels).map((label) => [label, (item) => item.label === label || item.also?.includes(label)]),
  ["reply changed", (item) => item.status !== "error" && hasNewReply(item)],
  ...[...cells].map(([name, ids]) => [name, (item) => ids.has(item.id)]),
]);
let matching = [];
let drawnFilter = null;

function searchable(item) {
  const checks = item.attempts?.[0]?.checks.map((check) => check.expected);
  const earlier = [item.before?.answer, item.was?.answer, item.was?.parts.map((each) => each.slice(1))];
  const texts = [item.id, item.category, item.input, item.actual, item.reason, item.renamedFrom, item.accepted];
  return folded([texts, checks, earlier, item.byRun?.map(searchable)].flat(Infinity).join("\n"));
}

function row(item) {
  return el(
    "tr",
    {},
    el("td", {}, tag(item.label)),
    el("td", {}, el("a", { class: "id", href: caseLink(item.id) }, bdi(clip(item.id)))),
    el("td", { dir: "auto" }, clip(item.input)),
    item.byRun
      ? el("td", { class: "marks" }, item.byRun.map(runMark))
      : el("td", { dir: "auto" }, clip(hasReply(item) ? item.actual : item.reason)),
  );
}

function showRows(wanted) {
  const rows = $("rows").children;
  while (rows.length > wanted) $("rows").lastChild.remove();
  for (const item of matching.slice(rows.length, wanted)) $("rows").append(row(item));
  const counts = `Showing ${number(rows.length)} of ${number(matching.length)}`;
  $("showing").textContent = rows.length ? counts : "No case matches.";
  $("more").hidden = rows.length === matching.length;
}

function applyFilter(show, category, search) {
  const words = folded(search).split(/\s+/).filter(Boolean);
  const found = report.cases.filter(
    (item) =>
      (!category || categoryOf(item) === category) &&
      words.every((word) => (item.text ??= searchable(item)).includes(word)),
  );
  for (const button of $("labels").children) {
    button.hidden = cells.has(button.value) && button.value !== show;
    if (!button.hidden) fill(button, sentence(labelName(button.value)), ` ${number(found.filter(filters.get(button.value)).length)}`);
    button.setAttribute("aria-pressed", button.value === show);
  }
  matching = found.filter(filters.get(show));
  const named = [show !== "all" && labelName(show), category && `category "${category}"`, search && `search "${search}"`];
  fill($("filtered"), named.some(Boolean) && sentence(`Filter: ${named.filter(Boolean).join(", ")}.`));
  fill($("meaning"), report.labels[show]?.[1]);
  $("rows").replaceChildren();
}

function drawTable() {
  const show = filters.has(route.show) ? route.show : "all";
  const category = categories.includes(route.category) ? route.category : "";
  const search = route.search ?? "";
  if ($("search").value !== search) $("search").value = search;
  $("category").selectedIndex = categories.indexOf(category) + 1;
  const filter = JSON.stringify([show, category, search]);
  if (filter !== drawnFilter) applyFilter(show, category, search);
  drawnFilter = filter;
  showRows(Math.max(PAGE, Number(route.rows) || 0));
}

for (const [name, test] of filters) {
  if (!report.cases.some(test)) filters.delete(name);
  else {
    const button = $("labels").appendChild(el("button", { value: name }));
    button.addEventListener("click", () => go({ show: name === "all" ? "" : name, rows: "" }));
  }
}
for (const name of categories) $("category").append(el("option", { dir: "auto" }, name));
$("category").hidden = categories.length < 2;
$("category").addEventListener("change", () => go({ category: categories[$("category").selectedIndex - 1], rows: "" }));
// One step of history for a search, and not one for each letter.
$("search").addEventListener("input", () => go({ search: $("search").value, rows: "" }, { replace: "search" in route }));
$("more").addEventListener("click", () => {
  const shown = $("rows").children.length;
  go({ rows: shown + 4 * PAGE }, { replace: true });
  $("rows").children[shown].querySelector("a").focus();
});
addEventListener("beforeprint", () => document.querySelector("dialog[open]") || showRows(matching.length));
addEventListener("afterprint", drawTable);
addEventListener("DOMContentLoaded", () => {
  const isFresh = performance.getEntriesByType("navigation")[0]?.type === "navigate";
  if (isFresh && (route.show || route.category || route.search)) $("cases").scrollIntoView();
});
$("browser").hidden = false;
views.push(drawTable);
