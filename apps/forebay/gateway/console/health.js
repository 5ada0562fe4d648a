// Whether the gateway and the pipeline answer. While they do not, a banner says so and no view calls itself live.

import { call, pause, whenVisible } from "./api.js";
import { fill, h } from "./dom.js";

const EVERY = 2000;
const PATIENCE = 6000;
const changes = new EventTarget();
let trouble = null;

export const isHealthy = () => trouble === null;
export const onHealthChange = (listener, signal) => changes.addEventListener("change", listener, { signal });

export async function watchHealth(signal) {
  let lastWell = new Date();
  while (!signal.aborted) {
    const found = await call("heartbeat", { signal: AbortSignal.timeout(PATIENCE) }).then(
      ({ problem }) => problem ?? null,
      (error) => (error.status === 429 ? trouble : "The gateway does not answer."),
    );
    if (signal.aborted) break;
    if (found === null) lastWell = new Date();
    report(found, lastWell);
    await pause(EVERY);
    await whenVisible();
  }
}

export function report(found, lastWell) {
  if (found === trouble) return;
  trouble = found;
  const since = lastWell?.toISOString().slice(11, 19);
  const text = [h("strong", null, found), ` What you see may be out of date since ${since} UTC.`];
  fill(document.getElementById("health"), found && h("p.notice.warn", null, text));
  document.body.classList.toggle("stale", found !== null);
  changes.dispatchEvent(new Event("change"));
}
