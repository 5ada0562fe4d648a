// An operator's decisions, from the click until the pipeline has applied them.
// They are kept in the tab's storage meanwhile, so that a reload does not offer the buttons a second time.

import { call, newId, pause } from "./api.js";

const KEY = "forebay-decisions";

/** The unfinished `review` events, by the id of the verdict that held the item. */
export const pendingDecisions = () => JSON.parse(sessionStorage.getItem(KEY) ?? "{}");

export function recordDecision({ space, id, verdict_id }, decision) {
  // Naming the verdict keeps the decision off a newer version that nobody has read.
  const review = { type: "review", space, id, decision, verdict: verdict_id, event_id: newId() };
  sessionStorage.setItem(KEY, JSON.stringify({ ...pendingDecisions(), [verdict_id]: review }));
  return review;
}

/** Sends the review until it is taken, and waits for its outcome. Its event id makes a second copy harmless. */
export async function outcomeOf(review, signal) {
  const { space, event_id } = review;
  let isSent = false;
  let outcome = { status: "pending" };
  while (outcome.status === "pending") {
    try {
      isSent ||= Boolean(await call("events", { query: { wait: false }, body: review, signal }));
      outcome = (await call("confirm", { body: { space, after: [event_id], deadline_ms: 5000 }, signal })).outcomes[event_id];
    } catch (error) {
      signal.throwIfAborted();
      if ([400, 403, 404].includes(error.status)) outcome = { status: "rejected", error };
      else await pause(1000);
    }
  }
  const { [review.verdict]: _, ...others } = pendingDecisions();
  sessionStorage.setItem(KEY, JSON.stringify(others));
  return outcome;
}

/** What became of an item that no longer awaits a review, as the end of a sentence. */
export async function fateOf({ space, id, verdict }, signal) {
  const life = await call("history", { query: { space, candidate: id }, signal }).catch(() => null);
  if (!life) return "it no longer awaits a review";
  const decided = life.verdicts.find((each) => each.verdict_id === `${verdict}-review`);
  if (!decided) return "it was replaced, revoked or erased";
  return decided.decision === "graduated" ? "it was approved, and is memory now" : "it was rejected, and is discarded";
}
