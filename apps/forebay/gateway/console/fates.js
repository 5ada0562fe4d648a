// Each candidate of a bundle, with its fate. Opening one, or naming any by id, asks the gateway for its story.

import { go, link, place } from "./address.js";
import { explain } from "./api.js";
import { badge, cause, count, field, fill, h, joined, load, name, oneLine, source, table, titled, words } from "./dom.js";
import { seesHistory } from "./grants.js";

const SIGNALS_SHOWN = 5;
export const SHORT_OF_ROOM = ["over_budget", "source_cap"];

export function fates(bundle, explained, { grant, signal, candidate, onAsk }) {
  // If content was erased or has aged out since the page was drawn, what the page holds must go too.
  async function storyOf(id, redraw = () => {}) {
    const { space, request, answer, reproduction } = await explained;
    try {
      const explanation = await explain({ space, request, answer, candidate: id }, signal);
      if (explanation.reproduction !== reproduction) redraw();
      return story(explanation, grant);
    } catch (error) {
      if (error.code !== "not_found") throw error;
      redraw();
      return h("p", null, cause(`${titled(error.message)}.`));
    }
  }

  const [previews, badges] = [new Map(), new Map()];
  const row = ({ id, source: from, score }, fate, tokens) => {
    const body = h(".story.stack.tight");
    previews.set(id, h("span.one-line.soft.small"));
    badges.set(id, h("span", null, fate));
    return h("details", { ontoggle: ({ target }) => target.open && load(body, () => storyOf(id, () => go(...place()))) },
      h("summary", null,
        h("span", null, name(id)), source(from), badges.get(id),
        h("span.number", null, score.toFixed(2)), h("span.number", null, tokens), previews.get(id)),
      body);
  };
  const rows = [
    ...bundle.items.map((item) => row(item, admitted(item), count(item.tokens))),
    ...bundle.dropped.map((drop) => row(drop, badge(words(drop.reason), SHORT_OF_ROOM.includes(drop.reason) && "warn"))),
  ];
  const tell = ({ id, text, is_marker }) => {
    fill(previews.get(id), oneLine(text));
    if (is_marker) fill(badges.get(id), badge("marker only", "warn"));
  };
  explained.then(({ stories }) => stories.filter(({ id }) => previews.has(id)).forEach(tell), () => {});
  const others = Object.entries(bundle.dropped_counts).map(([reason, number]) => `${count(number)} ${words(reason)}`);
  const titles = ["Id", "Source", "Fate", "Score", "Tokens"].map((title, at) => h(at > 2 ? "span.number" : "span", null, title));
  return [
    lookUp(candidate, storyOf, onAsk),
    rows.length
      ? h(".fates", null, h(".head", { "aria-hidden": "true" }, titles), rows)
      : h("p.notice", null, "This request saw no candidate. Check its space, and that its scope has every label of theirs."),
    others.length > 0 && h("p.soft.small", null, `Also left out: ${others.join(", ")}.`),
  ];
}

function lookUp(candidate, storyOf, onAsk) {
  const input = h("input", { required: true, value: candidate, placeholder: "Its id" });
  const result = h(".stack.tight", { role: "status" });
  const ask = (id) => load(result, () => storyOf(id));
  const onsubmit = (event) => {
    event.preventDefault();
    onAsk(input.value.trim());
    ask(input.value.trim());
  };
  if (candidate) ask(candidate);
  return [h("form.filters", { onsubmit, autocomplete: "off" }, field("Ask about any candidate", input), h("button", null, "Why?")), result];
}

function admitted(item) {
  const marks = [item.status === "historical" && "historical", item.conflict && "conflict", item.form !== "full" && item.form];
  const text = marks.filter(Boolean).join(", ");
  return [badge(item.pinned ? "pinned" : "admitted", "good"), text && h("span.soft.small", null, ` ${text}`)];
}

function story({ space, stories: [told] }, grant) {
  const weight = ([, { contribution }]) => Math.abs(contribution);
  const signals = Object.entries(told.signals).filter(weight).sort((a, b) => weight(b) - weight(a)).slice(0, SIGNALS_SHOWN);
  const signed = (number) => (number > 0 ? "+" : "") + number.toFixed(2);
  return [
    h("p", null, cause(told.summary)),
    told.outbid_by.length > 0 && h("p.soft.small", null, "Placed before it: ", joined(told.outbid_by.map(name))),
    told.adjustments.map(([step, score]) => h("p.soft.small", null, `Then ${score.toFixed(2)}: ${words(step)}`)),
    signals.length > 0 &&
      table(
        ["Strongest signals", "#Value", "#Log-odds"],
        signals.map(([signal, { value, contribution }]) => [words(signal), value.toFixed(2), signed(contribution)]),
      ),
    seesHistory(grant, told.scope) && h("p.small", null, link("history", { space, candidate: told.id }, "History of this candidate")),
  ];
}
