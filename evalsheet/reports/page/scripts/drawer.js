// One case in full, in a panel beside the page.

/** A case of a matrix has what each of `report.runs` did with it, in `byRun`. */
function acrossRuns(item) {
  const columns = item.byRun.map((its, n) => {
    const run = report.runs[n];
    const title = el("h2", {}, runMark(its, n), bdi(run.name));
    return el("article", { class: "panel parts" }, title, caseParts(its, run, { alone: false }));
  });
  return [el("p", { class: "marks" }, item.byRun.map(runMark)), inputPart(item), el("div", { class: "runs" }, columns)];
}

const runMark = (its, n) => el("span", { class: "tag", "data-label": its.label }, `${n + 1} ${its.status}`);
const details = (item) => (item.byRun ? acrossRuns(item) : caseParts(item, report, { alone: true }));

routeDialog($("drawer"), "case", (id) => {
  const item = casesById.get(id);
  const labels = item ? [item.label, ...(item.also ?? [])] : [];
  fill($("drawer-title"), labels.map(tag), bdi(id));
  fill($("details"), item ? details(item) : prose("There is no case with that id."));
  $("drawer").scrollTop = 0;
  return true;
});

// A press on the backdrop reaches the dialog itself. So does the end of a selection dragged out of it.
let pressedOutside = false;
$("drawer").addEventListener("mousedown", ({ clientX }) => {
  pressedOutside = clientX < $("drawer").getBoundingClientRect().left;
});
$("drawer").addEventListener("click", ({ target }) => {
  if (target === $("close") || (target === $("drawer") && pressedOutside)) $("drawer").close();
});
