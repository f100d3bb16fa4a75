// A reviewer's work, kept in the browser. Every tab and every local file may share that storage,
// so each mark is an entry of its own, and a change writes only the fields that it is about.

const ROWS = "evalsheet-row-of ";

/** The browser's storage, as objects. What it refuses to hold lasts as long as the page. */
class Entries {
  #unsaved = new Map();
  #isReadable = true;

  get areKept() {
    return this.#isReadable && !this.#unsaved.size;
  }

  keys(prefix) {
    let stored = [];
    try {
      stored = Object.keys(localStorage);
    } catch {
      this.#isReadable = false;
    }
    return [...new Set([...stored, ...this.#unsaved.keys()])].filter((key) => key.startsWith(prefix));
  }

  get(key) {
    try {
      return this.#unsaved.get(key) ?? JSON.parse(localStorage.getItem(key)) ?? {};
    } catch {
      return {};
    }
  }

  /** A blank field is removed, and so is an entry with no fields. */
  update(key, changes) {
    const fields = Object.entries({ ...this.get(key), ...changes }).filter(([, value]) => value);
    const entry = Object.fromEntries(fields);
    try {
      if (fields.length) localStorage.setItem(key, JSON.stringify(entry));
      else localStorage.removeItem(key);
      this.#unsaved.delete(key);
    } catch {
      this.#unsaved.set(key, entry);
    }
  }

  /** Turns `from` into `to`, but for the fields that another tab has changed since. */
  swap(key, from, to) {
    const now = this.get(key);
    const isUntouched = (name) => JSON.stringify(now[name] || "") === JSON.stringify(from[name] || "");
    const names = Object.keys({ ...from, ...to }).filter(isUntouched);
    this.update(key, Object.fromEntries(names.map((name) => [name, to[name]])));
  }
}

/**
 * A mark has a verdict, expected and note, and if the reviewer chose them, an assertion_type and
 * the text of a check. An added case has an input, and `isDraft` until it is added.
 */
class Marks {
  #entries = new Entries();
  #steps = { undo: [], redo: [] };
  #review;
  #items;

  constructor(review) {
    this.#review = review;
    this.#items = new Map(review.items.map((item) => [item.id, item]));
    this.readEarlierRelease();
  }

  get areKept() {
    return this.#entries.areKept;
  }

  #prefix(sort) {
    return `evalsheet-${sort}-2 ${JSON.stringify(this.#review.suite)} `;
  }

  #caseKey({ id, ofCase }) {
    return `${this.#prefix("mark")}${id} ${ofCase}`;
  }

  #key(id) {
    const item = this.#items.get(id);
    return item ? `${this.#caseKey(item)} ${item.ofReply}` : this.#prefix("added") + id;
  }

  /** Its page may still be in use, so its one entry stays, and only what is new in it is copied. */
  readEarlierRelease() {
    const stored = this.#entries.get(this.#review.key);
    if (!Array.isArray(stored)) return;
    const copiedKey = `${this.#review.key} copied`;
    const [before, now] = [this.#entries.get(copiedKey).marks, stored].map((marks) => new Map(marks));
    const chosen = (mark = {}) => ({ ...mark, assertion_type: mark.expected && mark.assertion_type });
    for (const id of new Set([...before.keys(), ...now.keys()])) {
      if (JSON.stringify(before.get(id)) === JSON.stringify(now.get(id))) continue;
      const origin = !this.#items.has(id) && !before.has(id) && this.#origin();
      this.#entries.swap(this.#key(id), chosen(before.get(id)), { ...chosen(now.get(id)), ...origin });
    }
    this.#entries.update(copiedKey, { marks: stored });
  }

  get(id) {
    return this.#entries.get(this.#key(id));
  }

  isDone(id) {
    const { verdict, expected } = this.get(id);
    return Boolean(verdict || expected?.trim());
  }

  /** The cases that have no mark for this reply, but have one for another. */
  get outdated() {
    const marked = new Set(this.#entries.keys(this.#prefix("mark")).map((key) => key.slice(0, key.lastIndexOf(" "))));
    const isOutdated = (item) => marked.has(this.#caseKey(item)) && !Object.keys(this.get(item.id)).length;
    return this.#review.items.filter(isOutdated).map(({ id }) => id);
  }

  /** Each change is kept as its row of review.csv too, which a page that lacks the reply can still download. */
  #keepRow(id) {
    const item = this.#items.get(id);
    if (!item) return;
    const cells = rowOfMark(item, this.get(id));
    // The storage is small. A long text is left out, since the fingerprint stands for it.
    for (const name of ["input", "actual", "checked_now"]) if (cells[name].length > 300) cells[name] = "";
    const row = { ...cells, marked_at: new Date().toISOString() };
    this.#entries.update(ROWS + this.#key(id), { row, suite: this.#review.suite, ofCase: item.ofCase, isSent: false });
  }

  /** When the mark was last changed or cleared, if ever. */
  timeOf(id) {
    return this.#entries.get(ROWS + this.#key(id)).row?.marked_at;
  }

  /** By key, the rows that were never downloaded, of this suite's cases as they were on another page. */
  get stranded() {
    const here = new Set(this.#review.items.map(({ id }) => ROWS + this.#key(id)));
    const entries = this.#entries.keys(ROWS).filter((key) => !here.has(key)).map((key) => [key, this.#entries.get(key)]);
    const isOurs = ({ row, suite, ofCase }) => suite === this.#review.suite || ofCase === this.#items.get(row.id)?.ofCase;
    const isWork = ({ row, isSent }) => row && !isSent && (row.verdict || row.expected || row.note);
    const oldestFirst = ([, one], [, other]) => one.row.marked_at.localeCompare(other.row.marked_at);
    const found = entries.filter(([, entry]) => isWork(entry) && isOurs(entry)).sort(oldestFirst);
    // A file holds a case once. Its earlier rows come with the next download.
    return new Map(new Map(found.map(([key, { row }]) => [row.id, [key, row]])).values());
  }

  /** Notes that these rows, or else those of this page, have been downloaded. */
  setSent(keys = this.#review.items.map(({ id }) => ROWS + this.#key(id))) {
    for (const key of keys) if (this.#entries.get(key).row) this.#entries.update(key, { isSent: true });
  }

  /** Typing in one box is one step to undo. */
  set(id, changes, box = "") {
    const mark = this.get(id);
    const names = Object.keys(changes);
    if (names.every((name) => (mark[name] || "") === (changes[name] || ""))) return;
    const before = Object.fromEntries(names.map((name) => [name, mark[name]]));
    const last = this.#steps.undo.at(-1);
    const goesOn = box && last?.id === id && last.box === box && names.every((name) => (last.after[name] || "") === (mark[name] || ""));
    if (goesOn) Object.assign(last.after, changes);
    else this.#steps.undo.push({ id, box, before, after: changes });
    this.#steps.redo = [];
    this.#entries.update(this.#key(id), changes);
    this.#keepRow(id);
  }

  clear(id) {
    this.set(id, Object.fromEntries(Object.keys(this.get(id)).map((name) => [name, ""])));
  }

  /** `way` is undo or redo. */
  can(way) {
    return this.#steps[way].length > 0;
  }

  /** Undoes or redoes a step, and gives the id of its case. */
  retrace(way) {
    const { id, before, after } = this.#steps[way].pop();
    this.#steps[way === "undo" ? "redo" : "undo"].push({ id, before: after, after: before });
    this.#entries.swap(this.#key(id), after, before);
    this.#keepRow(id);
    return id;
  }

  /** Two suites may have one name, so a new case notes some of the cases that it was added to. */
  #origin() {
    const every = Math.ceil(report.cases.length / 20);
    const sample = report.cases.filter((_, position) => position % every === 0);
    return { time: Date.now(), among: sample.map(({ id, input = "" }) => [id, input.slice(0, 80)]) };
  }

  /** The new cases of this suite, oldest first. One that has reached the sheet is new no longer. */
  get #typed() {
    const prefix = this.#prefix("added");
    const isHere = ([id, start]) => casesById.get(id)?.input?.startsWith(start);
    return this.#entries
      .keys(prefix)
      .map((key) => ({ ...this.#entries.get(key), id: key.slice(prefix.length) }))
      .filter(({ id, among = [] }) => !casesById.has(id) && 2 * among.filter(isHere).length >= among.length)
      .sort((one, other) => one.time - other.time);
  }

  get added() {
    return this.#typed.filter(({ isDraft, input }) => !isDraft && input);
  }

  get draft() {
    return this.#typed.find(({ isDraft }) => isDraft) ?? {};
  }

  /** This is no step to undo, so that Undo never takes away a typed case. */
  setDraft(changes) {
    const { id } = this.draft;
    if (id) this.#entries.update(this.#key(id), changes);
    else this.#entries.update(this.#key(Marks.#randomId("added")), { ...changes, ...this.#origin(), isDraft: true });
  }

  /** The same in every download from this browser, which tells one person's from another's. */
  get reviewer() {
    const key = "evalsheet-reviewer";
    if (!this.#entries.get(key).id) this.#entries.update(key, { id: Marks.#randomId("browser") });
    return this.#entries.get(key).id;
  }

  static #randomId(sort) {
    return `${sort}-${crypto.getRandomValues(new Uint32Array(1))[0].toString(36)}`;
  }
}
