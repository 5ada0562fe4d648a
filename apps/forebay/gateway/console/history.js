// One candidate's life.

import { answerAt, go, link } from "./address.js";
import { call } from "./api.js";
import { candidateView, stateBadge } from "./candidate.js";
import { badge, card, count, empty, field, fill, h, heading, load, name, table, when, words } from "./dom.js";
import { labels } from "./scope.js";

const MOST_SHOWN = 100;
const TONES = { graduated: "good", held: "warn", rejected: "bad" };

export function history({ space, candidate }, { signal }) {
  const inputs = {
    space: h("input", { list: "spaces", value: space, placeholder: "Any" }),
    candidate: h("input", { required: true, value: candidate }),
  };
  const result = h(".stack");
  const onsubmit = (event) => {
    event.preventDefault();
    go("history", { space: inputs.space.value.trim(), candidate: inputs.candidate.value.trim() });
  };
  if (candidate) load(result, async () => life(await call("history", { query: { space, candidate }, signal })));
  else fill(result, empty("Look up a candidate", "Give its id, or open it from a bundle or the list of candidates."));
  return h(".stack.narrow", null,
    heading("History", "A candidate's versions, what withdrew it, and the bundles that carried it."),
    h("form.card.filters", { onsubmit, autocomplete: "off" },
      field("Space", inputs.space), field("Candidate id", inputs.candidate), h("button.primary", null, "Look up")),
    result);
}

function life({ space, id, versions, happenings, verdicts, bundles }) {
  const latest = (all) => all.slice(-MOST_SHOWN).reverse();
  const counted = (title, all) => `${title} (${all.length > MOST_SHOWN ? `the latest ${MOST_SHOWN} of ` : ""}${count(all.length)})`;
  const stateNow = versions.find((version) => version.state)?.state;
  const happening = ({ time, what, by, in_force }) => {
    if (what !== "superseded") return [time, badge(what, in_force && "warn"), !in_force && "A later version stands."];
    const successor = link("history", { space, candidate: by }, name(by));
    if (!in_force) return [time, badge("not in force"), [successor, " named it as superseded, and that does not hold now."]];
    return [time, badge(what, "warn"), ["by ", successor, stateNow === "current" && ", only for requests that can see it"]];
  };
  const events = [
    ...happenings.map(happening),
    ...verdicts.map(({ time, decision, reason, task }) => [time, badge(decision, TONES[decision]), [words(reason), ", after task ", name(task)]]),
  ].sort((a, b) => Date.parse(b[0]) - Date.parse(a[0]));
  const version = ({ candidate, outcome, appended, state }) =>
    h(".stack.tight", { role: "group", "aria-label": `Version ${candidate.version}` },
      h("p.row", null,
        h("strong", null, `Version ${candidate.version}`),
        state ? stateBadge(state) : badge(outcome === "applied" ? "replaced" : outcome, TONES[outcome]),
        h("span.soft.small", null, when(appended))),
      candidateView(space, candidate));
  const carriage = (each) => [
    link("bundles", { space, ...answerAt({ space, ...each }), candidate: id }, name(each.request)),
    when(each.time), labels(each.scope), `${each.form}, ${each.status}`, each.version,
  ];
  return [
    events.length > 0 && card("What happened", table(["When", "What", "Why"], events.map(([time, ...rest]) => [when(time), ...rest]))),
    card(counted("Versions", versions), versions.length ? latest(versions).map(version) : h("p.soft", null, "No content is stored.")),
    card(counted("Bundles", bundles),
      bundles.length
        ? table(["Request", "When", "Scope", "As", "#Version"], latest(bundles).map(carriage))
        : h("p.soft", null, "No bundle has carried it within the replay window.")),
  ];
}
