// One candidate's life.

import { answerAt, go, link } from "./address.js";
import { call } from "./api.js";
import { candidateView, stateBadge } from "./candidate.js";
import { badge, card, count, empty, failure, field, fill, h, heading, name, plural, table, when, words } from "./dom.js";
import { isOperator } from "./grants.js";
import { isTrial } from "./playground.js";
import { keepCurrent } from "./refresh.js";
import { labels } from "./scope.js";

const MOST_SHOWN = 100;
const TONES = { graduated: "good", held: "warn", rejected: "bad" };

export function history({ space, candidate }, { grant, signal }) {
  const inputs = {
    space: h("input", { list: "spaces", value: space, placeholder: "Any" }),
    candidate: h("input", { required: true, value: candidate }),
  };
  const result = h(".stack");
  const onsubmit = (event) => {
    event.preventDefault();
    go("history", { space: inputs.space.value.trim(), candidate: inputs.candidate.value.trim() });
  };
  if (candidate) keepCurrent(result, signal, () => call("history", { query: { space, candidate }, signal }), (found) => [life(found), removal(found, grant)]);
  else fill(result, empty("Look up a candidate", "Give its id, or open it from a bundle or the list of candidates."));
  return h(".stack.narrow", null,
    heading("History", "A candidate's versions, what withdrew it, and the bundles that carried it."),
    h("form.card.filters", { onsubmit, autocomplete: "off" },
      field("Space", inputs.space), field("Candidate id", inputs.candidate), h("button.primary", null, "Look up")),
    result);
}

/** An operator can revoke a memory here, such as a note that a model took. */
function removal({ space, id, versions, verdicts }, grant) {
  const stored = versions.findLast((each) => each.state && each.state !== "revoked");
  const isMemory = stored?.candidate.source === "memory" || verdicts.some((each) => each.decision === "graduated");
  if (!isOperator(grant) || !stored || !isMemory) return null;
  const status = h("div", { role: "status" });
  async function onclick({ target }) {
    target.disabled = true;
    try {
      await call("events", { body: { type: "revoke", space, id } });
      fill(status, badge("Revoked"));
    } catch (error) {
      fill(status, failure(error));
      target.disabled = false;
    }
  }
  return card("Remove",
    h("p.soft", null, "Once revoked, it enters no bundle, and neither does what was derived from it. Its history stays."),
    h("p", null, h("button", { onclick }, "Revoke this memory")),
    status);
}

function life({ space, id, versions, happenings, verdicts, bundles: carriages }) {
  const bundles = carriages.filter((each) => !isTrial(each.request));
  const trials = carriages.length - bundles.length;
  // A producer need not raise `version`, so the puts that share one are numbered in their order.
  const puts = Map.groupBy(versions, (each) => each.candidate.version);
  const numbered = (put) => {
    const same = puts.get(put.candidate.version);
    return same.length > 1 ? `${put.candidate.version}, put ${same.indexOf(put) + 1} of ${same.length}` : `${put.candidate.version}`;
  };
  const carried = ({ version, time }) => {
    const put = puts.get(version)?.findLast((each) => each.outcome === "applied" && Date.parse(each.appended) <= Date.parse(time));
    return put ? numbered(put) : version;
  };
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
  const version = (put) =>
    h(".stack.tight", { role: "group", "aria-label": `Version ${numbered(put)}` },
      h("p.row", null,
        h("strong", null, `Version ${numbered(put)}`),
        put.state ? stateBadge(put.state) : badge(put.outcome === "applied" ? "replaced" : put.outcome, TONES[put.outcome]),
        h("span.soft.small", null, when(put.appended))),
      candidateView(space, put.candidate));
  const carriage = (each) => [
    link("bundles", { space, ...answerAt({ space, ...each }), candidate: id }, name(each.request)),
    when(each.time), labels(each.scope), `${each.form}, ${each.status}`, carried(each),
  ];
  return [
    events.length > 0 && card("What happened", table(["When", "What", "Why"], events.map(([time, ...rest]) => [when(time), ...rest]))),
    card(counted("Versions", versions), versions.length ? latest(versions).map(version) : h("p.soft", null, "No content is stored.")),
    card(counted("Bundles", bundles),
      bundles.length
        ? table(["Request", "When", "Scope", "As", "#Version"], latest(bundles).map(carriage))
        : h("p.soft", null, "No bundle has carried it within the replay window."),
      trials > 0 && h("p.soft.small", null, `This leaves out ${plural(trials, "trial")} in the Playground.`)),
  ];
}
