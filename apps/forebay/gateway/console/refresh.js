// No stream announces an erasure, so whatever shows stored text reads it again for as long as it is open.

import { pause, repeat } from "./api.js";
import { load } from "./dom.js";

export const REFRESH_EVERY = 3000;

/**
 * Fills `element` with `draw` of what `read` gives, and again whenever that changes. An outage keeps the content, since
 * the banner tells of it. Any other failure replaces it. `drawn` is an answer that the element shows already.
 */
export async function keepCurrent(element, signal, read, draw, drawn) {
  let shown = JSON.stringify(drawn);
  const refresh = () =>
    load(element, async () => {
      try {
        const answer = await read();
        if (signal.aborted || JSON.stringify(answer) === shown) return null;
        shown = JSON.stringify(answer);
        return draw(answer);
      } catch (error) {
        const isOutage = error.code === "unavailable" || error.status >= 429;
        if (signal.aborted || (isOutage && shown) || shown === error.message) return null;
        shown = isOutage ? undefined : error.message;
        throw error;
      }
    });
  if (drawn) await pause(REFRESH_EVERY);
  await repeat(signal, REFRESH_EVERY, refresh);
}
