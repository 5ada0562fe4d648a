// What is stored, searched and in pages.

import { link } from "./address.js";
import { call } from "./api.js";
import { STATES, stateBadge } from "./candidate.js";
import { empty, h, heading, name, revealed, source, table, when } from "./dom.js";
import { choice, pager, searchForm } from "./listing.js";
import { keepCurrent } from "./refresh.js";
import { labels, scopeParameter } from "./scope.js";

const SOURCES = ["memory", "tool", "retrieval", "file", "state"];
const PREVIEW_CHARACTERS = 300;

export function candidates({ space, search, scope, source, state, cursor }, { signal }) {
  const filters = { space, search, scope, source, state, cursor };
  const result = h(".stack");
  const read = () => call("candidates", { query: { ...filters, scope: scopeParameter(scope) }, signal });
  keepCurrent(result, signal, read, (page) => {
    if (!page.total) return empty("No candidate matches", "Every word must occur in the id or the text. What the write gate discarded is listed only under that state.");
    return h(".card.stack.tight", null,
      table(["Candidate", "Said", "Space", "Source", "Scope", "State"], page.items.map(row)),
      pager("candidates", filters, page));
  });
  const controls = {
    search: ["Text or id", h("input", { type: "search" })],
    scope: ["Scope", h("input", { placeholder: "user=ana" })],
    source: ["Source", choice("Any", SOURCES)],
    state: ["State", choice("Any but discarded", STATES)],
  };
  return h(".stack", null,
    heading("Candidates", "What is stored now. Open one for its history."),
    h(".card", null, searchForm("candidates", filters, controls)),
    result);
}

function row({ space, state, candidate }) {
  const text = h("span.preview", { dir: "auto" }, revealed(candidate.text.slice(0, PREVIEW_CHARACTERS).toWellFormed()));
  return [
    [link("history", { space, candidate: candidate.id }, name(candidate.id)), text],
    candidate.time && when(candidate.time),
    name(space),
    source(candidate.source),
    labels(candidate.scope),
    stateBadge(state),
  ];
}
