// Every element is built here, and a string only ever becomes a text node: stored text stays text.

import { spell, splitInvisible } from "./invisible.js";

const WAIT_SHOWN_AFTER = 700;

export function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name || "div");
  if (classes.length) element.className = classes.join(" ");
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") element.addEventListener(key.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(key, value === true ? "" : value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const count = (number) => number.toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share) => `${(share * 100).toFixed(1).replace(/\.0$/, "")}%`;
export const words = (code) => code.replaceAll("_", " ");
export const titled = (text) => text[0].toUpperCase() + text.slice(1);
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
export const when = (time) => h("time", { datetime: time }, `${time.slice(0, 19).replace("T", " ")} UTC`);
export const json = (value) => JSON.stringify(value, null, 2);
export const joined = (parts, between = ", ") => parts.map((part, at) => [at > 0 && between, part]);
/** Users' text, with its invisible characters spelt out. */
export const revealed = (text) => splitInvisible(text).map((piece, at) => (at % 2 ? h("mark.invisible", null, spell(piece)) : piece));
// Isolated, so that right-to-left text in a name cannot reorder what stands beside it.
export const name = (text) => h("bdi", { title: text }, revealed(text));
export const badge = (text, tone) => h(tone ? `span.badge.${tone}` : "span.badge", null, text);
export const source = (text) => h("span.source", { "data-source": text }, text);
export const field = (label, control) => h("label.field", null, h("span", null, label), control);
export const card = (title, ...children) => h("section.card.stack.tight", null, h("h2", null, title), ...children);
export const stored = (text) => h("pre", { tabindex: 0 }, revealed(text));
export const oneLine = (text) => h("span.one-line", { dir: "auto" }, revealed(text));

/** A message of Forebay's, whose field names stand between backticks. */
export const cause = (message) => message.split(/`([^`]+)`/).map((piece, at) => (at % 2 ? name(piece) : revealed(piece)));

export function heading(title, text, ...more) {
  return h("header.row.ends", null, h("div", null, h("h1", null, title), h("p.soft", null, text)), ...more);
}

export function empty(title, text, ...more) {
  return h(".card.empty", null, h("h2", null, title), h("p", null, text), ...more);
}

export function failure(error) {
  const code = typeof error.code === "string" ? h("strong", null, `${words(error.code)}: `) : null;
  return h("p.notice.bad", { role: "alert" }, code, cause(error.message));
}

export function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value != null && value !== false);
  return h("dl.facts", null, known.map(([term, value]) => h("div", null, h("dt", null, term), h("dd", null, value))));
}

/** A column whose title starts with # holds numbers. On a phone each row becomes a block, labelled by `data-title`. */
export function table(titles, rows) {
  const cell = (tag, column, content) =>
    h(titles[column][0] === "#" ? `${tag}.number` : tag, { "data-title": titles[column].replace("#", "") }, content);
  const head = h("tr", null, titles.map((title, column) => cell("th", column, title.replace("#", ""))));
  const body = rows.map((row) => h("tr", null, row.map((content, column) => cell("td", column, content))));
  return h(".scroll", null, h(titles.length > 4 ? "table.wide" : "table", null, h("thead", null, head), h("tbody", null, body)));
}

export function tile(title, figure, note, tone) {
  const parts = [h("p.soft.small", null, title), h("p.figure", null, figure), h("p.soft.small", null, note)];
  return h(tone ? `.card.${tone}` : ".card", { role: "group", "aria-label": title }, parts);
}

/** A part of a bar, as a share of the bar's length. */
export function segment(share, attributes, tag = "span") {
  const element = h(tag, attributes);
  element.style.flexBasis = `${Math.min(share, 1) * 100}%`;
  return element;
}

const latestLoads = new WeakMap();

/**
 * Fills `element` with what `render` resolves to, or with its failure. Only the latest call for an element counts.
 * If the answer is slow, the old content is marked as old. A `render` that resolves to nothing keeps the content.
 */
export async function load(element, render) {
  const notice = h("p.notice.warn.waiting", { role: "status" }, "Waiting for an answer. What follows is the earlier result.");
  const isLatest = () => latestLoads.get(element) === notice;
  latestLoads.set(element, notice);
  if (!element.hasChildNodes()) fill(element, h("p.soft.waiting", { role: "status" }, "Waiting for an answer…"));
  const mark = () => isLatest() && !element.querySelector(":scope > .waiting") && element.prepend(notice);
  const timer = setTimeout(mark, WAIT_SHOWN_AFTER);
  const content = await (async () => render())().catch((error) => (error.name === "AbortError" ? null : failure(error)));
  clearTimeout(timer);
  if (!isLatest()) return;
  if (content == null) element.querySelector(":scope > .waiting")?.remove();
  else fill(element, content);
}
