// What the write gate holds for an operator, with all that an approval would keep and change.

import { link } from "./address.js";
import { call, repeat } from "./api.js";
import { candidateView } from "./candidate.js";
import { fateOf, outcomeOf, pendingDecisions, recordDecision } from "./decisions.js";
import { badge, count, empty, facts, failure, fill, h, heading, joined, load, name, plural, stored, words } from "./dom.js";
import { splitInvisible } from "./invisible.js";
import { meanings } from "./meanings.js";
import { labels } from "./scope.js";

const PAGE_SIZE = 20;
const MOST_RETIRED_SHOWN = 10;
const NOUNS = { approve: "approval", reject: "rejection" };

export function reviews({ space, page }, { signal }) {
  const [queue, tally] = [h(".stack"), h(".stack", { role: "status" })];
  // Cards are added or removed only by Refresh, so that none moves under the pointer.
  let cards = new Map();
  const read = async () => (await call("reviews", { query: { space }, signal })).sort((a, b) => Date.parse(a.verdict.time) - Date.parse(b.verdict.time));
  const showCount = (held) => fill(tally, h("strong", null, `${plural(held.length, "item")} ${held.length === 1 ? "awaits" : "await"} a review.`));

  const refresh = () =>
    load(queue, async () => {
      const held = await read();
      const pages = Math.max(Math.ceil(held.length / PAGE_SIZE), 1);
      const number = Math.min(Math.max(parseInt(page) || 1, 1), pages);
      const shown = held.slice((number - 1) * PAGE_SIZE, number * PAGE_SIZE);
      cards = new Map(shown.map((item) => [item.verdict.verdict_id, cards.get(item.verdict.verdict_id) ?? reviewCard(item, signal)]));
      showCount(held);
      if (!held.length) return empty("Nothing awaits a review", "When a task ends, what asks to be kept waits here if it would steer later tasks or came from outside.");
      const pager = () =>
        pages > 1 && h("p.row.ends.small", null,
          h("span.soft", null, `Page ${number} of ${count(pages)}, oldest first`),
          h("span.row", null,
            number > 1 && link("reviews", { space, page: number - 1 }, "Previous"),
            number < pages && link("reviews", { space, page: number + 1 }, "Next")));
      return [pager(), [...cards.values()].map((card) => card.element), pager()];
    });

  async function check() {
    const before = cards;
    const held = await read().catch(() => null); // The banner tells of an outage.
    if (!held) return;
    const waiting = new Set(held.map((item) => item.verdict.verdict_id));
    showCount(held);
    for (const [id, card] of before) if (!waiting.has(id)) card.close();
  }

  // Decisions from before a reload are followed to their end here, whether or not their card is on this page.
  const earlier = Object.values(pendingDecisions()).map((review) => {
    const status = h("span", { role: "status" });
    track(review, status, signal);
    return h("p.card.row", null, name(review.id), status);
  });
  refresh().then(() => repeat(signal, 3000, check));
  return h(".stack.narrow", null,
    heading("Reviews", "Approve an item to make it memory, or reject it to discard it.", h("button", { onclick: refresh }, "Refresh")),
    earlier, tally, queue);
}

/** Shows a decision's progress in `status`. Gives true if the item may still be decided. */
async function track(review, status, signal) {
  fill(status, h("span.notice.warn.progress", null, `Your ${NOUNS[review.decision]} is waiting for the pipeline. It cannot be taken back.`));
  const outcome = await outcomeOf(review, signal).catch(() => null); // It fails only when the view is left.
  if (!outcome) return false;
  if (outcome.error?.code === "not_found") {
    fill(status, failure({ message: `Your ${NOUNS[review.decision]} came too late: ${await fateOf(review, signal)}.` }));
    return false;
  }
  const done = review.decision === "approve" ? badge("Approved: it is memory now", "good") : badge("Rejected: it was discarded");
  fill(status, outcome.error ? failure(outcome.error) : done);
  return Boolean(outcome.error);
}

function reviewCard({ verdict, candidate }, signal) {
  const { space, id, verdict_id } = verdict;
  const status = h("div", { role: "status", tabindex: -1 });
  const decide = (decision) => async () => {
    actions.hidden = true;
    const tracking = track(recordDecision(verdict, decision), status, signal);
    status.focus();
    actions.hidden = !(await tracking);
  };
  const actions = h(".row", { hidden: verdict_id in pendingDecisions() },
    h("button.primary", { onclick: decide("approve") }, "Approve"),
    h("button", { onclick: decide("reject") }, "Reject"));
  if (actions.hidden) fill(status, h("span.soft", null, "You have decided this. Its outcome is at the top of the page."));

  async function close() {
    if (actions.hidden) return;
    actions.hidden = true;
    fill(status, h("p.notice", null, `Decided elsewhere: ${await fateOf({ space, id, verdict: verdict_id }, signal)}.`));
  }

  const element = h("article.card.stack.tight.review", { "aria-label": id },
    h("header.row", null,
      h("h2", null, link("history", { space, candidate: id }, name(id))),
      badge(words(verdict.reason), "warn"),
      h("span.soft", null, meanings.GateReason[verdict.reason])),
    splitInvisible(JSON.stringify(candidate)).length > 1 &&
      h("p.notice.bad", null, "It holds invisible characters, which a model reads. They are spelt out in red."),
    candidateView(space, candidate),
    audience(space, candidate.scope),
    verdict.keeps_earlier && [h("p.notice.warn", null, "Approving replaces the memory that has this id now."), storedNow(space, id, signal)],
    retired(space, candidate.supersedes, signal),
    verdict.unlinked?.length > 0 && h("p.notice", null, "It will no longer require ", joined(verdict.unlinked.map(name)), ", which ended with the task."),
    h(".row.ends", null, facts({ Space: name(space), Task: name(verdict.task), Version: verdict.version }), actions, status));
  return { element, close };
}

/** An approval removes the `task` label, and the others stay. */
function audience(space, { task: _, ...scope }) {
  return Object.keys(scope).length
    ? h("p.notice", null, "Once approved, it is visible to every request in ", name(space), " that has ", labels(scope), ", in any task.")
    : h("p.notice.warn", null, "Once approved, it is visible to everybody in ", name(space), ".");
}

function storedNow(space, id, signal) {
  const text = h("div");
  load(text, async () => {
    const { items } = await call("candidates", { query: { space, id }, signal });
    const standing = items.find((each) => each.state !== "held") ?? items[0];
    return standing ? stored(standing.candidate.text) : h("p.soft.small", null, "This token sees no candidate with that id now.");
  });
  return h("div", null, h("h3", null, name(id)), text);
}

function retired(space, ids, signal) {
  return ids.length > 0 && [
    h("p.notice.warn", null, `Approving also retires ${plural(ids.length, "other candidate")}, for all who see this one.`),
    ids.slice(0, MOST_RETIRED_SHOWN).map((id) => storedNow(space, id, signal)),
  ];
}
