// Text from a sheet, a model or a reviewer enters the page only through el(), and so only as text.

// Control characters, and the marks that reorder text.
const UNSAFE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const GRAPHEMES = new Intl.Segmenter("en", { granularity: "grapheme" });

const $ = (id) => document.getElementById(id);
const report = JSON.parse($("data").textContent);
const casesById = new Map(report.cases.map((item) => [item.id, item]));

const number = (value) => value.toLocaleString("en");
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const escaped = (mark) => "\\u" + mark.charCodeAt(0).toString(16).padStart(4, "0");

/** The last place up to `index` where a cut splits no accent, flag or emoji. */
const boundary = (text, index) => GRAPHEMES.segment(text.slice(0, index + 2)).containing(index).index;
const clip = (text, most = 140) => (text.length > most ? text.slice(0, boundary(text, most - 1)) + "…" : text);

function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity).filter(Boolean)) {
    node.append(typeof child === "string" ? child.replace(UNSAFE, escaped) : child);
  }
  return node;
}

function el(name, attributes, ...children) {
  const node = document.createElement(name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  return fill(node, children);
}

const bdi = (text) => el("bdi", {}, text);
const pre = (...content) => el("pre", { dir: "auto" }, content);
const prose = (...content) => el("p", { class: "text", dir: "auto" }, content);
const quiet = (...content) => el("p", { class: "text quiet" }, content);
const part = (title, ...content) => el("section", {}, el("h3", {}, title), content);
const caseLink = (id) => "#" + new URLSearchParams({ case: id });
const labelName = (label) => report.labels[label]?.[0] ?? capital(label);
const tag = (label) => el("span", { class: "tag", "data-label": label }, labelName(label));

/** A sentence of ours, in which each quotation keeps its own direction. */
const sentence = (text) => text.split(new RegExp(report.quotation)).map((piece, n) => (n % 2 ? bdi(piece) : piece));
