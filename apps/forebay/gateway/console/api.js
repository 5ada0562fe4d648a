// Calls to the gateway. The token lasts as long as the tab, and travels only in a header.

export const token = {
  get: () => sessionStorage.getItem("forebay-token"),
  set: (value) => sessionStorage.setItem("forebay-token", value),
  // All that the tab stores belongs to the token, and the next one may be another person's.
  forget: () => sessionStorage.clear(),
};

export const problem = ({ code, message }, status) => Object.assign(new Error(message), { code, status });
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
export const newId = () => crypto.getRandomValues(new BigUint64Array(2)).reduce((id, part) => id + part.toString(36), "");

async function open(route, { query = {}, body, signal } = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const sent = token.get();
  const headers = sent ? { Authorization: `Bearer ${sent}` } : {};
  const sending = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(`v1/${route}?${new URLSearchParams(given)}`, { headers, signal, ...sending }).catch(
    (error) => {
      throw error.name === "AbortError" ? error : problem({ code: "unavailable", message: "the gateway does not answer" });
    },
  );
  if (response.ok) return response;
  const answer = await response.clone().json().catch(() => ({}));
  if (answer.type === "bundle") return response;
  const error = problem(answer.error ?? { message: `the gateway answered with status ${response.status}` }, response.status);
  if (response.status === 401 && sent === token.get()) dispatchEvent(new CustomEvent("unauthorized", { detail: sent && error }));
  throw error;
}

export async function call(route, options) {
  return (await open(route, options)).json();
}

/** Each object of an answer in JSON Lines or server-sent events. EventSource cannot send a token in a header. */
export async function* follow(route, options) {
  const response = await open(route, options);
  options.onOpen?.();
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  try {
    for (let chunk; !(chunk = await reader.read()).done; ) {
      const lines = (rest + chunk.value).split("\n");
      rest = lines.pop();
      for (const line of lines.map((each) => each.replace(/^data: /, "")).filter((each) => each[0] === "{")) {
        const output = JSON.parse(line);
        if (output.type === "error") throw problem(output.error);
        yield output;
      }
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

/** Runs `work` now and then at intervals, until the signal aborts. It rests while the tab is hidden. */
export async function repeat(signal, milliseconds, work) {
  let tookBefore = 0;
  while (!signal.aborted) {
    const began = performance.now();
    await work();
    // Work that is slow twice in a row is repeated less often, so that an open console does not keep the gateway busy.
    // Once alone may have been an outage.
    const took = performance.now() - began;
    await pause(Math.max(milliseconds, 4 * Math.min(took, tookBefore)));
    tookBefore = took;
    await whenVisible();
  }
}

export async function whenVisible() {
  if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}

/** A bundle can arrive just before its ledger record, so a request that is not found is looked for again. */
export async function explain(query, signal, retries = 0) {
  try {
    return await call("explain", { query, signal });
  } catch (error) {
    if (!retries || !error.message.startsWith("the ledger has no")) throw error;
    await pause(500);
    return explain(query, signal, retries - 1);
  }
}
