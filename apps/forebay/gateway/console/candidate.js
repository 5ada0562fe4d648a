// One version of a candidate, with every field that it has.

import { link } from "./address.js";
import { badge, facts, h, joined, json, name, source, stored, titled, when, words } from "./dom.js";
import { labels } from "./scope.js";

export const STATES = ["current", "superseded", "historical", "not_yet_valid", "disputed", "expired", "revoked", "held", "discarded"];
const TONES = { current: "good", held: "warn", revoked: "bad" };
const TIMES = { time: "Said", valid_from: "Valid from", valid_until: "Valid until", expires_at: "Expires" };
const LINKS = ["supersedes", "requires", "derived_from"];
const SHOWN_APART = ["id", "version", "text", "forms", "source", "scope", "vector"];

export const stateBadge = (state) => badge(words(state), TONES[state]);

/** A field that this file does not know is shown too, so that nothing stored can pass unseen. */
export function candidateView(space, candidate) {
  const isSet = (value) => value !== false && (typeof value !== "object" || Object.keys(value).length > 0);
  const fields = Object.entries(candidate).filter(([key, value]) => !SHOWN_APART.includes(key) && isSet(value));
  const isNested = ([key, value]) => typeof value === "object" && !LINKS.includes(key);
  const fact = ([key, value]) => {
    if (key in TIMES) return [TIMES[key], when(value)];
    const ids = LINKS.includes(key) && joined(value.map((id) => link("history", { space, candidate: id }, name(id))));
    return [titled(words(key)), ids || name(String(value))];
  };
  const block = (title, text) => h("div", null, h("h3", null, title), stored(text));
  return [
    stored(candidate.text),
    Object.entries(candidate.forms).map(([form, text]) => block(`${titled(form)} form`, text)),
    fields.filter(isNested).map(([key, value]) => block(titled(words(key)), json(value))),
    facts({
      Source: source(candidate.source),
      Scope: labels(candidate.scope),
      ...Object.fromEntries(fields.filter((each) => !isNested(each)).map(fact)),
      Vector: candidate.vector && `${candidate.vector.length} numbers from its producer`,
    }),
  ];
}
