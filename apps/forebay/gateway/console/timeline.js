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

// A provider's own figures are shown only for a task that has them.
const used = (field) => (step) => step.usage?.[field];
const has = (field) => (steps) => steps.some((step) => used(field)(step) !== undefined);
const usedInAll = (steps, field) => total(steps, (step) => used(field)(step) ?? 0);
const dollars = (amount) => `$${amount.toFixed(amount < 1 ? 4 : 2)}`;
const reported = (steps, field) => `${count(steps.filter((step) => has(field)([step])).length)} of ${plural(steps.length, "step")}`;

const USAGE_TILES = {
  input_tokens: (steps) => tile("Billed input", count(usedInAll(steps, "input_tokens")), `tokens by the provider's count, for ${reported(steps, "input_tokens")}`),
  cached_tokens: (steps) => tile("Provider's cache", percent(usedInAll(steps, "cached_tokens") / (usedInAll(steps, "input_tokens") || 1)), `${plural(usedInAll(steps, "cached_tokens"), "token")} read from it`),
  cost: (steps) => tile("Cost", dollars(usedInAll(steps, "cost")), `stated or at list price, for ${reported(steps, "cost")}`),
  cost_without: billWithout,
  original_tokens: (steps) => tile("Would save", count(total(steps, (step) => (step.usage?.original_tokens ?? step.tokens) - step.tokens)), `of the ${plural(usedInAll(steps, "original_tokens"), "token")} sent in shadow mode`),
};

function billWithout(steps) {
  const [paid, without] = [usedInAll(steps, "cost"), total(steps, (step) => step.usage?.cost_without ?? step.usage?.cost ?? 0)];
  const change = `a ${paid > without ? "loss" : "saving"} of ${dollars(Math.abs(without - paid))}`;
  return tile("Without Forebay", dollars(without), `estimated: ${change}, net of cache misses and recalls`, paid > without && "warn");
}

const USAGE_COLUMNS = { input_tokens: ["#Billed", count], cached_tokens: ["#From cache", count], cost: ["#Cost", dollars] };

function columnsFor(steps) {
  const { Change, ...counted } = COLUMNS;
  const billed = Object.entries(USAGE_COLUMNS)
    .filter(([field]) => has(field)(steps))
    .map(([field, [title, print]]) => [title, (step) => (has(field)([step]) ? print(used(field)(step)) : "")]);
  return { ...counted, ...Object.fromEntries(billed), Change };
}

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
  const columns = columnsFor(steps);
  const usageTiles = Object.entries(USAGE_TILES).filter(([field]) => has(field)(steps)).map(([, make]) => make(steps));
  return h("section.stack", null,
    facts({ Space: name(space), Scope: labels(scope), Format: format, Reader: reader && name(reader), Budget: count(budget) }),
    h(".tiles", null, TILES.map((make) => make(steps))),
    usageTiles.length > 0 && h(".tiles", null, usageTiles),
    h(".pair", null, CHARTS.map((each) => chart(each, steps))),
    card("Steps", table(Object.keys(columns), steps.map((step) => Object.values(columns).map((cell) => cell(step))))));
}

/** The table has the same figures and links, so the columns are left out of the tab order. */
function chart({ title, names, parts }, steps) {
  const top = Math.max(...steps.map((step) => total(parts(step), ([, tokens]) => tokens)), 1);
  const column = (step) => {
    const label = `${stepName(step)}: ${parts(step).map((part) => part.join(" ")).join(", ")}${isBreak(step) ? `; break: ${step.continuity.cause}` : ""}`;
    return h(isBreak(step) ? "a.broken" : "a", { href: address("bundles", bundleOf(step)), title: label, tabindex: -1 },
      parts(step).map(([part, tokens]) => segment(tokens / top, { "data-source": part })));
  };
  const drawn = new Set(steps.flatMap(parts).map(([part]) => part));
  return card(title,
    h("p.soft.small", null, `The tallest column is ${plural(top, "token")}. A dashed line is a break.`),
    h(steps.length > MOST_SPACED_COLUMNS ? ".chart.dense" : ".chart", { role: "group", "aria-label": title }, steps.map(column)),
    h("ul.row.legend", null, names.filter((part) => drawn.has(part)).map((part) => h("li", null, source(part)))));
}

function otherRow(past) {
  const result = past.error ? badge(words(past.error.code), "bad") : badge(past.is_recall ? "recall" : "ok");
  return [opener(past, name(past.request)), when(past.time), budgetBar(past), count(past.tokens), result];
}

function change({ continuity }) {
  const cleared = continuity.cleared.length > 0 && ` ${plural(continuity.cleared.length, "item")} cleared.`;
  return continuity.cause ? [breakCause(continuity.cause), cleared] : h("span.soft", null, continuity.step > 1 ? "extended" : "first step");
}
