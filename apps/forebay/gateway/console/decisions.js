// An operator's decisions, from the click until the pipeline has applied them.
// One that the gateway has taken is noted in the tab's storage, so that a reload does not offer the buttons again.

import { call, newId, pause, token } from "./api.js";

const KEY = "forebay-decisions";

/** The `review` events that this token has sent and not seen applied, by the id of the verdict that held the item. */
export const pendingDecisions = () => JSON.parse(sessionStorage.getItem(KEY) ?? "{}");

const note = (reviews) => sessionStorage.setItem(KEY, JSON.stringify(reviews));

/** Sends a decision once. It throws unless the gateway has taken it, and nothing ever sends it again unasked. */
export async function sendDecision({ space, id, verdict_id }, decision) {
  // Naming the verdict keeps the decision off a newer version that nobody has read.
  const review = { type: "review", space, id, decision, verdict: verdict_id, event_id: newId() };
  const sender = token.get();
  await call("events", { query: { wait: false }, body: review });
  if (token.get() === sender) note({ ...pendingDecisions(), [verdict_id]: review });
  return review;
}

export async function outcomeOf({ space, event_id, verdict }, signal) {
  let outcome = { status: "pending" };
  while (outcome.status === "pending") {
    try {
      outcome = (await call("confirm", { body: { space, after: [event_id], deadline_ms: 5000 }, signal })).outcomes[event_id];
    } catch {
      signal.throwIfAborted();
      await pause(1000);
    }
  }
  const { [verdict]: _, ...others } = pendingDecisions();
  note(others);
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
