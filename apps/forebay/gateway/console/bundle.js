// One bundle: where its budget went, what the model saw, and each candidate's fate.

import { answerAt, link } from "./address.js";
import { badge, card, count, facts, failure, fill, h, joined, json, name, oneLine, plural, revealed, segment, source, sum, table, when } from "./dom.js";
import { SHORT_OF_ROOM, fates } from "./fates.js";
import { meanings } from "./meanings.js";
import { labels } from "./scope.js";

const NOT_REPRODUCED = {
  erased: "content was erased since",
  aged_out: "content has left the replay window",
  different: "the replay gives another result, perhaps because another release answered",
};
export const SECTIONS = ["pinned", "tools", "memory", "retrieval", "file", "state", "observation"];
const LABEL = /^(\[(memory|tool|retrieval|file|state) (?:\d{4}-\d\d-\d\d|undated)[^\]\n]*\])/m;

export const shares = (bundle) => SECTIONS.map((section) => [section, bundle.shares[section]]).filter(([, tokens]) => tokens);

export function budgetBar(bundle, isThin) {
  const part = (tokens) => tokens / (bundle.budget || 1);
  const label = `Tokens: ${shares(bundle).map((share) => share.join(" ")).join(", ") || "none"}`;
  return h(isThin ? "span.bar.thin" : ".bar", isThin ? null : { role: "img", "aria-label": label },
    shares(bundle).map(([section, tokens]) => segment(part(tokens), { "data-source": section, title: `${section}: ${tokens}` })),
    bundle.margin > 0 && segment(part(bundle.margin), { title: `margin: ${bundle.margin}` }, "span.margin"));
}

/** `explanation` holds the question and each candidate's story. It may be a promise, so that the bundle shows at once. */
export function bundleView(bundle, explanation, context) {
  const { space, request } = bundle;
  const explained = Promise.resolve(explanation);
  const asked = h(".stack.tight");
  const terms = (more) =>
    facts({
      Space: name(space),
      ...more,
      Policy: bundle.policy && `${bundle.policy.name} v${bundle.policy.version}`,
      Tokenizer: bundle.tokenizer,
      Position: bundle.position,
    });
  const tell = ({ query, scope, at, answer, reproduction }) =>
    fill(asked,
      h("p.query", { dir: "auto", tabindex: 0 }, revealed(query)),
      terms({ Scope: labels(scope), At: when(at) }),
      h("p.row.small", null,
        link("bundles", { space, ...answerAt({ space, request, answer }) }, "Link to this bundle"),
        link("playground", { space, like: request, answer }, "Ask again in the Playground"),
        [scope.task ?? []].flat().map((task) => link("tasks", { space, task }, "Timeline of ", name(task)))),
      reproduction !== "identical" &&
        h("p.notice.warn", null, `This is not the bundle that was sent, but a replay of what remains: ${NOT_REPRODUCED[reproduction]}.`));
  fill(asked, terms());
  explained.then(tell, () => {}); // A request that failed before admission has no explanation.
  const title = h("header.row", null,
    h("h2", null, "Request ", name(request)),
    badge(bundle.status, bundle.error ? "bad" : "good"),
    badge(bundle.format),
    bundle.watch && badge(`watch ${bundle.watch.sequence}`),
    !bundle.exact && badge("count not exact", "warn"));
  if (bundle.error) return h("article.card.stack.tight", null, title, asked, failure(bundle.error));
  return h("article.stack", null,
    h("section.card.stack.tight", null, title, asked, budget(bundle), continuity(bundle, explained), warnings(bundle)),
    h(".pair", null, card("What the model saw", seen(bundle)), card("Candidates", fates(bundle, explained, context))));
}

function continuity({ continuity: step }, explained) {
  if (!step) return null;
  const [culprit, cleared] = [h("span"), h("div")];
  explained.then(({ broken_by, stories }) => {
    fill(culprit, broken_by && [" It began with ", name(broken_by), "."]);
    const told = new Map(stories.map((story) => [story.id, story]));
    const fate = (story) => (!story ? "no longer stored" : story.is_marker ? "a marker stands for it" : story.admitted ? "shortened" : "removed");
    const row = (id) => [name(id), fate(told.get(id)), oneLine(told.get(id)?.text ?? "")];
    fill(cleared, step.cleared.length > 0 && [h("h3", null, "Cleared by this step"), table(["Id", "Now", "It said"], step.cleared.map(row))]);
  }, () => {});
  const reuse = `Step ${count(step.step)} of its task reuses ${plural(step.reused, "token")} of the last bundle. `;
  return [h("p.small", null, reuse, step.cause && breakCause(step.cause), culprit), cleared];
}

export const breakCause = (cause) => [badge(`break: ${cause}`, "warn"), " ", meanings.BreakCause[cause]];

function budget(bundle) {
  const rest = { free: bundle.budget - bundle.tokens - bundle.margin, ...(bundle.margin && { margin: bundle.margin }) };
  const entry = (label, tokens) => h("li", null, label, " ", h("strong", null, count(tokens)));
  return [
    h("p", null, h("span.figure", null, count(bundle.tokens)), h("span.soft", null, ` of ${count(bundle.budget)} tokens`)),
    budgetBar(bundle),
    h("ul.row.legend", null,
      shares(bundle).map(([section, tokens]) => entry(source(section), tokens)),
      Object.entries(rest).map(([label, tokens]) => entry(h("span.soft", null, label), tokens))),
  ];
}

function warnings(bundle) {
  const conflict = ({ key, ids, winner }) => [
    "Conflict on ", name(key), " between ", joined(ids.map(name), " and "),
    winner ? [": ", name(winner), " wins."] : ".",
  ];
  return [...bundle.conflicts.map(conflict), ...bundle.warnings].map((text) => h("p.notice.warn.small", null, text));
}

function seen(bundle) {
  if (!bundle.items.length && !bundle.tokens) {
    const lacksRoom = (reason) => bundle.dropped.filter((drop) => drop.reason === reason).length + (bundle.dropped_counts[reason] ?? 0);
    const crowded = sum(SHORT_OF_ROOM.map(lacksRoom));
    return crowded
      ? h("p.notice.warn", null, `Nothing entered: ${plural(crowded, "relevant candidate")} did not fit in ${plural(bundle.budget, "token")}. Open one to see the budget that it needs.`)
      : h("p.notice", null, "Nothing entered, so the model got no context from Forebay. The candidates show why.");
  }
  const parts = bundle.messages ? messages(bundle) : h("pre", null, marked(bundle.text));
  return h(".seen", { tabindex: 0, role: "region", "aria-label": "What the model saw" }, parts);
}

function marked(text) {
  const pieces = text.split(LABEL);
  return pieces.map((piece, at) => [revealed(piece), h("mark", { "data-source": pieces[at + 1] }, piece), null][at % 3]);
}

function messages({ system, tools, messages }) {
  const turn = (role, ...parts) => h("div", null, h("h3", null, role), h("pre", null, parts));
  const tool = (each) => h("details", null, h("summary", null, name(each.name ?? each.function?.name ?? "tool")), h("pre", null, revealed(json(each))));
  return [
    tools?.length > 0 && h("div", null, h("h3", null, "tools"), tools.map(tool)),
    system?.length > 0 && turn("system", blocks(system)),
    messages.map(({ role, content, ...rest }) => {
      const fields = Object.entries(rest).filter(([key]) => key !== "type");
      const more = fields.map(([key, value]) => h("span.line.soft", null, `${key}: ${JSON.stringify(value)}`));
      return turn(role ?? rest.type, blocks(content ?? []), more);
    }),
  ];
}

function blocks(content) {
  const text = (block) => (typeof block === "string" ? block : block?.text);
  return [content].flat().map((block, at) => [at > 0 && "\n", typeof text(block) === "string" ? marked(text(block)) : revealed(json(block))]);
}
