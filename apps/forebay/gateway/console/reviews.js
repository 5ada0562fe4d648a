// What the write gate holds for an operator, with all that an approval would keep and change.

import { link } from "./address.js";
import { call, repeat } from "./api.js";
import { candidateView } from "./candidate.js";
import { fateOf, outcomeOf, pendingDecisions, sendDecision } from "./decisions.js";
import { badge, count, empty, facts, failure, fill, h, heading, joined, load, name, plural, stored, words } from "./dom.js";
import { splitInvisible } from "./invisible.js";
import { meanings } from "./meanings.js";
import { REFRESH_EVERY, keepCurrent } from "./refresh.js";
import { labels } from "./scope.js";

const PAGE_SIZE = 20;
const MOST_RETIRED_SHOWN = 10;
const NOUNS = { approve: "approval", reject: "rejection" };

/** A page starts after an item's place in the queue, not at a number, since deciding items renumbers the rest. */
const placeOf = ({ verdict }) => `${new Date(verdict.time).toISOString()} ${String(verdict.offset).padStart(16, "0")} ${verdict.space}`;

export function reviews({ space, after }, { signal }) {
  const [queue, tally] = [h(".stack"), h(".stack", { role: "status" })];
  // Once there are cards, only Refresh adds or removes any, so that none moves under the pointer.
  let cards = new Map();
  const read = async () => (await call("reviews", { query: { space }, signal })).sort((a, b) => (placeOf(a) < placeOf(b) ? -1 : 1));
  const showCount = (held) => fill(tally, h("strong", null, `${plural(held.length, "item")} ${held.length === 1 ? "awaits" : "await"} a review.`));

  const refresh = () =>
    load(queue, async () => {
      const held = await read();
      // Past the last item, the queue starts again with what was passed over.
      const start = Math.max(held.findIndex((item) => placeOf(item) > (after ?? "")), 0);
      const shown = held.slice(start, start + PAGE_SIZE);
      const pageAfter = (item, text) => link("reviews", { space, after: item && placeOf(item) }, text);
      cards = new Map(shown.map((item) => [item.verdict.verdict_id, cards.get(item.verdict.verdict_id) ?? reviewCard(item, signal)]));
      showCount(held);
      if (!held.length) return empty("Nothing awaits a review", "When a task ends, what asks to be kept waits here if it would steer later tasks or came from outside.");
      const pager = () =>
        shown.length < held.length && h("p.row.ends.small", null,
          h("span.soft", null, `${count(start + 1)} to ${count(start + shown.length)} of ${count(held.length)}, oldest first`),
          h("span.row", null,
            start > 0 && pageAfter(held[start - PAGE_SIZE - 1], "Previous"),
            start + PAGE_SIZE < held.length && pageAfter(shown.at(-1), "Next")));
      return [pager(), [...cards.values()].map((card) => card.element), pager()];
    });

  async function check() {
    const before = cards;
    const held = await read().catch(() => null); // The banner tells of an outage.
    if (!held) return;
    const waiting = new Set(held.map((item) => item.verdict.verdict_id));
    if (held.length && !cards.size) return refresh();
    showCount(held);
    for (const [id, card] of before) waiting.has(id) ? card.warnOfExpiry() : card.close();
  }

  // Decisions from before a reload are followed to their end here, whether or not their card is on this page.
  const earlier = Object.values(pendingDecisions()).map((review) => {
    const status = h("span", { role: "status" });
    track(review, status, signal);
    return h("p.card.row", null, name(review.id), status);
  });
  refresh().then(() => repeat(signal, REFRESH_EVERY, check));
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
    fill(status, h("span.notice.progress", null, `Sending your ${NOUNS[decision]}…`));
    status.focus();
    try {
      actions.hidden = !(await track(await sendDecision(verdict, decision), status, signal));
    } catch (error) {
      fill(status, failure({ message: `Your ${NOUNS[decision]} was not sent: ${error.message}. The item still awaits a review.` }));
      actions.hidden = false;
    }
  };
  const actions = h(".row", { hidden: verdict_id in pendingDecisions() },
    h("button.primary", { onclick: decide("approve") }, "Approve"),
    h("button", { onclick: decide("reject") }, "Reject"));
  if (actions.hidden) fill(status, h("span.soft", null, "You have decided this. Its outcome is at the top of the page."));

  // The item is no longer held, and may be erased at any time, so its card keeps none of its text.
  async function close() {
    closed.abort();
    fill(content);
    if (actions.hidden) return;
    actions.hidden = true;
    fill(status, h("p.notice", null, `Decided elsewhere: ${await fateOf({ space, id, verdict: verdict_id }, signal)}.`));
  }

  const expiry = h("p.notice.warn", { hidden: true });
  function warnOfExpiry() {
    const isPast = (time) => time && Date.parse(time) <= Date.now();
    expiry.hidden = !isPast(candidate.expires_at) && !isPast(candidate.valid_until);
    fill(expiry, isPast(candidate.expires_at) ? "It has expired. Even if you approve it, it will never enter a bundle." : "It is no longer valid. If you approve it, it is kept only as history.");
  }
  warnOfExpiry();

  const closed = new AbortController();
  const shown = AbortSignal.any([signal, closed.signal]);
  const content = h(".stack.tight", null,
    expiry,
    splitInvisible(JSON.stringify(candidate)).length > 1 &&
      h("p.notice.bad", null, "It holds invisible characters, which a model reads. They are spelt out in red."),
    candidateView(space, candidate),
    audience(space, candidate.scope),
    verdict.keeps_earlier && [h("p.notice.warn", null, "Approving replaces the memory that has this id now."), storedNow(space, id, shown)],
    retired(space, candidate.supersedes, shown),
    verdict.unlinked?.length > 0 && h("p.notice", null, "It will no longer require ", joined(verdict.unlinked.map(name)), ", which ended with the task."));
  const element = h("article.card.stack.tight.review", { "aria-label": id },
    h("header.row", null,
      h("h2", null, link("history", { space, candidate: id }, name(id))),
      badge(words(verdict.reason), "warn"),
      h("span.soft", null, meanings.GateReason[verdict.reason])),
    content,
    h(".row.ends", null, facts({ Space: name(space), Task: name(verdict.task), Version: verdict.version }), actions, status));
  return { element, close, warnOfExpiry };
}

/** An approval removes the `task` label, and the others stay. */
function audience(space, { task: _, ...scope }) {
  return Object.keys(scope).length
    ? h("p.notice", null, "Once approved, it is visible to every request in ", name(space), " that has ", labels(scope), ", in any task.")
    : h("p.notice.warn", null, "Once approved, it is visible to everybody in ", name(space), ".");
}

function storedNow(space, id, signal) {
  const textIn = async (query) => {
    const { items } = await call("candidates", { query, signal }).catch((error) => (error.status === 403 ? { items: [] } : Promise.reject(error)));
    return (items.find((each) => each.state !== "held") ?? items[0])?.candidate.text ?? null;
  };
  // An item of a shared space goes by `@SPACE/ID`.
  const [, escaped, plain] = id.match(/^@([^/]+)\/(.+)$/s) ?? [];
  const shared = escaped?.replaceAll("%2F", "/").replaceAll("%25", "%");
  const read = async () => (await textIn({ space, id })) ?? (shared ? await textIn({ space: shared, id: plain }) : null);
  const text = h("div");
  keepCurrent(text, signal, read, (found) => (found === null ? h("p.soft.small", null, "This token sees no candidate with that id now.") : stored(found)));
  return h("div", null, h("h3", null, name(id), shared && [", from the shared space ", name(shared)]), text);
}

function retired(space, ids, signal) {
  return ids.length > 0 && [
    h("p.notice.warn", null, `Approving also retires ${plural(ids.length, "other candidate")}, for all who see this one.`),
    ids.slice(0, MOST_RETIRED_SHOWN).map((id) => storedNow(space, id, signal)),
    ids.length > MOST_RETIRED_SHOWN && h("p", null, "It also retires ", joined(ids.slice(MOST_RETIRED_SHOWN).map(name)), "."),
  ];
}
