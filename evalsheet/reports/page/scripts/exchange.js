// A conversation or a tool loop, turn by turn.

const SPEAKERS = { system: "System", user: "User", assistant: "Assistant", tool: "Tool result" };

function attachment([name, digest]) {
  const src = report.pictures[digest];
  return el("figure", {}, src && el("img", { src, alt: name }), el("figcaption", {}, "Attached: ", bdi(name)));
}

function blame(fault, what) {
  const link = "case" in fault && el("a", { href: caseLink(fault.case) }, bdi(fault.case));
  return el("p", { class: "blame" }, `✕ This ${what} failed a check`, link && [" in ", link]);
}

/** Without `faults`, nothing gives away how the exchange was graded. */
function exchange(turns, faults = []) {
  const items = turns.map(({ role, text, calls = [], files = [] }, turn) => {
    const faultAt = (call) => faults.find((fault) => fault.turn === turn && fault.call === call);
    const marked = (node, fault) => (node.classList.toggle("fault", Boolean(fault)), node);
    const item = el(
      "li",
      { "data-role": role },
      el("h4", {}, SPEAKERS[role]),
      role === "tool" ? pre(text) : prose(text),
      calls.map((call, n) => [marked(pre(`Calls ${call}`), faultAt(n)), faultAt(n) && blame(faultAt(n), "call")]),
      files.map(attachment),
      faultAt() && blame(faultAt(), "reply"),
    );
    return marked(item, faultAt());
  });
  return el("ol", { class: "exchange" }, items);
}
