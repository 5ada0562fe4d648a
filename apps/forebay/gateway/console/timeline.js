// A task's requests as a timeline. A step is one row of /v1/requests.
// To show another measure, add it to TILES, CHARTS or COLUMNS.

import { address, answerAt, link } from "./address.js";
import { SECTIONS, breakCause, budgetBar, shares } from "./bundle.js";
import { badge, card, count, facts, h, name, percent, plural, revealed, segment, source, sum, table, tile, when, words } from "./dom.js";
import { labels, printScope } from "./scope.js";

const MOST_SPACED_COLUMNS = 80;

const cached = (step) => step.continuity.reused;
const fresh = (step) => step.tokens - cached(step);
const isBreak = (step) => Boolean(step.continuity.cause);
const total = (steps, measure) => sum(steps.map(measure));
const bundleOf = (step) => ({ space: step.space, ...answerAt(step) });
const stepName = (step) => `Step ${step.continuity.step}`;
const opener = (past, title) => [link("bundles", bundleOf(past), title), h("span.preview.soft", null, revealed(past.query))];

const TILES = [
  (steps) => tile("Steps", count(steps.length), `${count(total(steps, (step) => step.tokens))} tokens in all`),
  (steps) => tile("Cached", percent(total(steps, cached) / (total(steps, (step) => step.tokens) || 1)), "of the tokens repeat the step before"),
  (steps) => tile("New tokens", count(total(steps, fresh)), "that a cache cannot serve"),
  (steps) => tile("Breaks", count(total(steps, isBreak)), "steps that changed earlier text", steps.some(isBreak) && "warn"),
];

// `parts` gives a step's [name, tokens] from the bottom up. A name takes its colour from `data-source` in views.css.
const CHARTS = [
  { title: "Tokens by source", names: SECTIONS, parts: shares },
  { title: "Cached against new", names: ["cached", "new"], parts: (step) => [["cached", cached(step)], ["new", fresh(step)]] },
];

const COLUMNS = {
  Step: (step) => opener(step, stepName(step)),
  Time: (step) => when(step.time),
  "Of the budget": (step) => budgetBar(step),
  "#Tokens": (step) => count(step.tokens),
  "#Cached": (step) => count(cached(step)),
  "#New": (step) => count(fresh(step)),
  Change: change,
};

/** `requests` come newest first. Each reader of a task has a prompt cache of its own, and so a timeline of its own. */
export function timeline(requests) {
  const isStep = (past) => Boolean(past.continuity) && !past.is_recall;
  const readerOf = ({ space, scope, format, tokenizer, reader }) =>
    JSON.stringify([space, printScope(Object.fromEntries(Object.entries(scope).sort())), format, tokenizer, reader]);
  const others = requests.filter((past) => !isStep(past));
  return [
    [...Map.groupBy(requests.filter(isStep).reverse(), readerOf).values()].map(oneReader),
    others.length > 0 &&
      card("Other requests",
        h("p.soft.small", null, "Recalls, failures, and requests that were answered without continuity. No cache figures are recorded for them."),
        table(["Request", "Time", "Of the budget", "#Tokens", "Result"], others.map(otherRow))),
  ];
}

function oneReader(steps) {
  const { space, scope, format, reader, budget } = steps.at(-1);
  return h("section.stack", null,
    facts({ Space: name(space), Scope: labels(scope), Format: format, Reader: reader && name(reader), Budget: count(budget) }),
    h(".tiles", null, TILES.map((make) => make(steps))),
    h(".pair", null, CHARTS.map((each) => chart(each, steps))),
    card("Steps", table(Object.keys(COLUMNS), steps.map((step) => Object.values(COLUMNS).map((cell) => cell(step))))));
}

/** The table has the same figures and links, so the columns are left out of the tab order. */
function chart({ title, names, parts }, steps) {
  const top = Math.max(...steps.map((step) => total(parts(step), ([, tokens]) => tokens)), 1);
  const column = (step) => {
    const label = `${stepName(step)}: ${parts(step).map((part) => part.join(" ")).join(", ")}${isBreak(step) ? `; break: ${step.continuity.cause}` : ""}`;
    return h(isBreak(step) ? "a.broken" : "a", { href: address("bundles", bundleOf(step)), title: label, tabindex: -1 },
      parts(step).map(([part, tokens]) => segment(tokens / top, { "data-source": part })));
  };
  const used = new Set(steps.flatMap(parts).map(([part]) => part));
  return card(title,
    h("p.soft.small", null, `The tallest column is ${plural(top, "token")}. A dashed line is a break.`),
    h(steps.length > MOST_SPACED_COLUMNS ? ".chart.dense" : ".chart", { role: "group", "aria-label": title }, steps.map(column)),
    h("ul.row.legend", null, names.filter((part) => used.has(part)).map((part) => h("li", null, source(part)))));
}

function otherRow(past) {
  const result = past.error ? badge(words(past.error.code), "bad") : badge(past.is_recall ? "recall" : "ok");
  return [opener(past, name(past.request)), when(past.time), budgetBar(past), count(past.tokens), result];
}

function change({ continuity }) {
  const cleared = continuity.cleared.length > 0 && ` ${plural(continuity.cleared.length, "item")} cleared.`;
  return continuity.cause ? [breakCause(continuity.cause), cleared] : h("span.soft", null, continuity.step > 1 ? "extended" : "first step");
}
