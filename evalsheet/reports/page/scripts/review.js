// The review: one case at a time over the whole window, so that no judge's score shows behind it.

function setUpReview() {
  const { items } = report.review;
  const marks = new Marks(report.review);
  const positions = new Map(items.map(({ id }, position) => [id, position]));
  const dialog = $("review");
  const ONLY_ADDING = "add"; // in the URL, when there is no case to name
  let at = 0;
  let screen; // case, add or end, once the review has been opened
  let awaitsCorrection = false; // the last thing done was to mark a reply wrong
  let wrongAt = 0; // that reply's position
  let keysAfterWrong = ""; // the one or two presses of R or U since then, if there was no other
  const stepsBack = []; // what takes each of those back

  const left = () => items.filter(({ id }) => !marks.isDone(id));
  const tell = (...content) => fill($("review-status"), content);
  const judgeSaid = (item) => `The judge gave it ${item.judgeScore} of 5.`;
  const counted = (n, one, many) => `${number(n)} ${n === 1 ? one : many}`;
  const notice = (id, text) => (fill($(id), text).hidden = !text);
  const hasDraft = () => [marks.draft.input, marks.draft.expected].some((text) => text?.trim());
  const leaveBox = () => $("review-body").focus({ preventScroll: true });

  /** Setting a box to what it holds would move its cursor. */
  function setBox(id, text = "") {
    if ($(id).value !== text) $(id).value = text;
  }

  function drawProgress() {
    const rest = left();
    const added = marks.added.length;
    const marked = `${number(items.length - rest.length)} of ${number(items.length)} marked, ${number(rest.length)} left`;
    const count = items.length ? marked : `${counted(added, "case", "cases")} added`;
    const offer = items.length ? `${counted(items.length, "reply", "replies")} can be marked right or wrong` : "This page has no reply to mark";
    const isStarted = items.length ? rest.length < items.length : added;
    fill($("review-count"), count);
    $("review-bar").style.width = `${100 * (1 - rest.length / (items.length || 1))}%`;
    fill($("invitation-text"), `${isStarted ? count : offer}.`);
    $("start-review").href = "#" + new URLSearchParams({ review: (rest[0] ?? items[0])?.id ?? ONLY_ADDING });
    for (const way of ["undo", "redo"]) $(`review-${way}`).disabled = !marks.can(way);
    fill($("review-add"), hasDraft() ? "Your draft" : "Add a case");
    $("review-warning").hidden = marks.areKept;
  }

  function drawOutdated() {
    const { outdated } = marks;
    const changed = counted(outdated.length, "reply has changed since you marked it", "replies have changed since you marked them");
    notice("review-outdated", outdated.length > 0 && `${changed}. What you marked then is kept, but is not shown here.`);
    const { size } = marks.stranded;
    fill($("stranded-text"), `${counted(size, "mark", "marks")} from an earlier page, of other replies or checks, never got downloaded.`);
    $("review-stranded").hidden = !size;
    notice("review-changed", outdated.includes(items[at]?.id) && "You marked another reply to this case. This one is not marked yet.");
  }

  /** `prefix` is review or add. */
  function drawCorrection(prefix, { expected }, how, check = {}) {
    const keep = $(`${prefix}-keep`);
    keep.hidden = keep.disabled = choiceToKeep(check) !== KEEP_THE_CHECK;
    fill(keep, !keep.hidden && `${check.demand}, as now`);
    fill($(`${prefix}-label`), check.field ? `The reply's ${check.field} should` : "The reply should");
    $(`${prefix}-how`).hidden = Boolean(check.isRule);
    setBox(`${prefix}-how`, how);
    setBox(`${prefix}-expected`, expected);
    const isRefused = !check.isRule && how === "number" && Boolean(expected?.trim()) && !isNumber(expected);
    $(`${prefix}-expected`).setAttribute("aria-invalid", isRefused);
    notice(`${prefix}-problem`, isRefused && "That is not a number. Write only the number, such as 2 or 1,250.5, or choose another way to compare.");
  }

  function drawMark() {
    const { id, kind, checks, attempt = 0 } = items[at];
    const item = casesById.get(id);
    const mark = marks.get(id);
    const { named, target, check, how } = correctionOf(items[at], mark);
    for (const name of ["right", "wrong"]) $(`review-${name}`).setAttribute("aria-pressed", mark.verdict === name);
    dialog.querySelectorAll(".check").forEach((button, position) => button.setAttribute("aria-pressed", position === named));
    const reasons = item.attempts[attempt]?.judge?.map(({ reason }) => prose(reason));
    const judge = mark.verdict ? [el("b", {}, judgeSaid(item)), reasons] : quiet("Its score is hidden until you mark the reply.");
    const why = kind === "failed" ? "Why it failed" : "Take care";
    fill($("review-grading"), kind === "judged" ? part("The judge", judge) : item.reason && part(why, prose(sentence(item.reason))));
    drawCorrection("review", mark, how, check);
    const effect = check.isRule
      ? `Check ${target + 1} is a rule for many cases, and cannot be corrected here. What you type is sent as a note.`
      : [`A correction replaces check ${target + 1}. `, bdi(clip(check.text, 80))];
    notice("review-target", checks.length > 1 && effect);
    setBox("review-note", mark.note);
    $("review-clear").disabled = !Object.keys(mark).length;
  }

  function checksToChoose(checks) {
    const buttons = checks.map(({ text, isRule }, position) => {
      const words = el("span", { class: "text", dir: "auto" }, text, isRule && el("span", { class: "quiet" }, " (a rule)"));
      const button = el("button", { class: "check" }, el("b", {}, String(position + 1)), words);
      button.addEventListener("click", () => chooseCheck(position));
      return button;
    });
    return part("What is checked now. If the reply is wrong, choose the check that it fails", buttons);
  }

  function drawCase() {
    const { id, kind, checks, evidence, attempt = 0 } = items[at];
    const item = casesById.get(id);
    const plain = [
      { role: "user", text: item.input },
      { role: "assistant", text: item.actual || "(an empty reply)" },
    ];
    const sent = [report.starts.system + (item.system ?? ""), report.starts.prompt + (item.prompt ?? "")];
    fill(
      $("review-case"),
      el("h2", {}, bdi(id), el("span", { class: "quiet" }, ` ${number(at + 1)} of ${number(items.length)}`, item.category && [" · ", bdi(item.category)])),
      exchange(item.attempts[attempt]?.exchange ?? plain),
      (sent[0] || sent[1] !== item.input) && el("details", {}, el("summary", {}, "The exact prompt"), sent.filter(Boolean).map((text) => pre(text))),
      checks.length > 1 ? checksToChoose(checks) : kind !== "unscored" && part("What is checked now", prose(checks[0].text)),
      evidence && part("What the judge compares it with", evidence.map((text) => pre(text))),
      el("div", { id: "review-grading" }),
    );
    $("review-previous").disabled = at === 0;
  }

  function drawAdded() {
    const { draft } = marks;
    setBox("add-input", draft.input);
    drawCorrection("add", draft, comparisonOf(draft));
    const rows = marks.added.map(({ id, input }) => {
      const remove = el("button", { type: "button" }, "Remove");
      remove.addEventListener("click", () => (marks.clear(id), tell("Removed. Undo brings it back."), show("add")));
      return el("li", {}, bdi(clip(input)), remove);
    });
    fill($("added"), rows);
    $("added-cases").hidden = !rows.length;
  }

  function drawEnd() {
    const rest = left().length;
    fill($("end-title"), rest ? `That was the last case. ${number(rest)} still to mark.` : "Every reply is marked");
    fill($("end-back"), rest ? "Go to the first of them" : "Back to the replies");
    $("end-draft").hidden = !hasDraft();
  }

  /** Draws all that depends on the marks, and leaves the focus and the scrolling alone. */
  function refresh() {
    ({ case: drawMark, add: drawAdded, end: drawEnd })[screen]?.();
    drawProgress();
    drawOutdated();
  }

  function show(name) {
    screen = name;
    awaitsCorrection = false;
    for (const node of dialog.querySelectorAll("[data-screen]")) node.hidden = node.dataset.screen !== name;
    if (name === "case") drawCase();
    refresh();
    $("review-body").scrollTop = 0;
    $(name === "add" ? "add-input" : "review-body").focus();
  }

  /** One step of history for the whole review, so that Back leaves it. */
  function goTo(position) {
    if (position >= items.length) return show("end");
    if (position === at) return show("case");
    go({ review: items[Math.max(position, 0)].id }, { replace: true });
  }

  function goOn() {
    const next = items.findIndex(({ id }, position) => position > at && !marks.isDone(id));
    goTo(next < 0 ? items.length : next);
  }

  function change(changes, box) {
    marks.set(items[at].id, changes, box);
    refresh();
  }

  function mark(verdict) {
    const { id, kind } = items[at];
    // What was typed for a wrong reply would otherwise become the answer that a right one must give.
    const takesBack = verdict === "right" && marks.get(id).verdict === "wrong";
    change(takesBack ? { verdict, expected: "", typedFor: "", check: "" } : { verdict });
    tell("Marked ", bdi(id), ` ${verdict}. `, kind === "judged" && judgeSaid(casesById.get(id)));
    if (verdict === "right") return goOn();
    // In the box, the next key would be typed and not obeyed, and a phone's keyboard would cover the reply.
    leaveBox();
    [awaitsCorrection, wrongAt] = [true, at];
    (dialog.querySelector(".check") ?? $("review-expected")).scrollIntoView({ block: "nearest" });
  }

  /** Choosing the chosen one leaves none chosen. */
  function chooseCheck(position) {
    const { id, checks, replaces } = items[at];
    if (checks.length < 2 || !checks[position]) return;
    const isChosen = correctionOf(items[at], marks.get(id)).named === position;
    change({ check: isChosen ? "" : checks[position].text, typedFor: marks.get(id).typedFor && checks[replaces].text });
    leaveBox();
  }

  function clear() {
    marks.clear(items[at].id);
    tell("Cleared the mark of ", bdi(items[at].id), ".");
    show("case");
  }

  function retrace(way) {
    if (!marks.can(way)) return;
    const id = marks.retrace(way);
    const isDraft = marks.get(id).isDraft;
    tell(way === "undo" ? "Undid" : "Redid", " the last change", positions.has(id) && [" to ", bdi(id)], ".", isDraft && " The case is a draft again.");
    if (positions.has(id)) return goTo(positions.get(id));
    show("add");
    leaveBox();
  }

  function download() {
    const addsDraft = screen === "add" && marks.draft.input?.trim();
    if (addsDraft) $("add-form").requestSubmit();
    downloadReview(marks);
    tell(addsDraft ? "Added the case that you typed, and downloaded." : "Downloaded.", hasDraft() && " Your draft of a new case is not in it.");
  }

  const step = (by) => (tell(), goTo(screen === "end" && by < 0 ? at : at + by));
  const actions = {
    "review-right": () => mark("right"),
    "review-wrong": () => mark("wrong"),
    "review-previous": () => step(-1),
    "review-next": () => step(1),
    "review-clear": clear,
    "review-undo": () => retrace("undo"),
    "review-redo": () => retrace("redo"),
    "review-add": () => (tell(), show("add")),
    "add-cancel": () => (tell(hasDraft() && "Your draft is kept."), show("case")),
    "review-download": download,
    "end-download": download,
    "stranded-download": () => (downloadStranded(marks), refresh()),
    "end-back": () => (tell(), goTo(positions.get(left()[0]?.id) ?? 0)),
    "review-close": () => dialog.close(),
  };
  // The second click of a double-click would mark the next case unseen.
  for (const [id, act] of Object.entries(actions)) {
    $(id).addEventListener("click", ({ detail }) => (detail > 1 && id === "review-right") || act());
  }

  function correct(expected) {
    const { id, checks, replaces } = items[at];
    const typedFor = expected && checks.length > 1 && (marks.get(id).typedFor ?? checks[replaces].text);
    change({ expected, typedFor }, "expected");
  }

  const draft = (changes) => (marks.setDraft(changes), tell(), refresh());
  const boxes = {
    "review-how": (value) => change({ assertion_type: value }, "how"),
    "review-expected": correct,
    "review-note": (note) => change({ note }, "note"),
    "add-input": (input) => draft({ input }),
    "add-how": (value) => draft({ assertion_type: value }),
    "add-expected": (expected) => draft({ expected }),
  };
  for (const [id, keep] of Object.entries(boxes)) {
    $(id).addEventListener("input", ({ target }) => {
      keep(target.value);
      target.closest(".correction")?.querySelector("[role=alert]").scrollIntoView({ block: "nearest" });
    });
  }

  $("add-form").addEventListener("submit", (event) => {
    event.preventDefault();
    if (!marks.draft.input?.trim()) return;
    marks.set(marks.draft.id, { isDraft: false });
    tell("Added. It will be in the download.");
    show("add");
  });

  /** What a key does where the focus is, if anything. */
  function actionOf(key, { target, shiftKey }) {
    if (target.matches("textarea, select")) {
      const goesOn = screen === "case" && !shiftKey && target.matches("textarea");
      return { enter: goesOn && goOn, escape: leaveBox }[key];
    }
    if (key === "u") return () => retrace(shiftKey ? "redo" : "undo");
    if (screen !== "case") return screen === "end" && key === "arrowleft" && actions["review-previous"];
    if (/^[1-9]$/.test(key)) return () => chooseCheck(key - 1);
    return {
      r: actions["review-right"],
      w: actions["review-wrong"],
      x: clear,
      n: () => $("review-note").focus(),
      enter: !target.matches("button, summary") && (() => $("review-expected").focus()),
      arrowleft: actions["review-previous"],
      arrowright: actions["review-next"],
    }[key];
  }

  /**
   * Straight after W, R and U are keys, and any other character starts the correction. If the
   * next letter shows that R or U began a word, as in "refund", it is taken back and typed.
   */
  function startsCorrection(key, event) {
    const [awaits, first] = [awaitsCorrection, keysAfterWrong];
    const isCapital = event.key !== event.key.toLowerCase() && !event.getModifierState("CapsLock");
    awaitsCorrection = false;
    keysAfterWrong = (awaits || first.length === 1) && !isCapital && /^[ru]$/.test(key) ? first + event.key : "";
    if (awaits) stepsBack.length = 0;
    if (keysAfterWrong && (key === "r" || marks.can("undo"))) stepsBack.push(key === "r" ? "undo" : "redo");
    if (event.target !== $("review-body")) return false;
    const isWord = /^\p{L}$/u.test(key) && (!/^[ruwxn]$/.test(key) || /un$/.test(first + key));
    if (first && isWord) {
      // An R that came after a U leaves nothing to redo but itself.
      for (const step of stepsBack.join() === "redo,undo" ? ["undo"] : stepsBack.toReversed()) retrace(step);
      goTo(wrongAt);
      change({ verdict: "wrong" });
      tell();
      correct($("review-expected").value + first);
      return true;
    }
    return awaits && !keysAfterWrong && /^(\S|dead|process)$/.test(key);
  }

  dialog.addEventListener("click", () => (keysAfterWrong = ""));
  dialog.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || event.key === "Shift") return;
    // On a layout with another script, the letter is that of the key's place.
    const isOtherScript = /^[^\x00-\x7f]$/.test(event.key) && event.code.startsWith("Key");
    const key = (isOtherScript ? event.code.slice(3) : event.key).toLowerCase();
    if (!event.repeat && startsCorrection(key, event)) return $("review-expected").focus();
    const act = actionOf(key, event);
    if (!act) return;
    event.preventDefault();
    if (!event.repeat || key.startsWith("arrow")) act();
  });

  // A phone tells a tab that is asleep nothing of what the others store.
  for (const type of ["storage", "visibilitychange"]) addEventListener(type, () => (marks.readEarlierRelease(), refresh()));
  routeDialog(dialog, "review", (id) => {
    if (items.length ? !positions.has(id) : id !== ONLY_ADDING) return false;
    at = positions.get(id);
    show(items.length ? "case" : "add");
    return true;
  });
  for (const node of [$("add-cancel"), $("review-add"), $("review-bar").parentNode]) node.hidden = !items.length;
  fill($("start-review"), items.length ? "Review the replies" : "Add a case");
  $("invitation").hidden = false;
  drawProgress();
}

setUpReview();
