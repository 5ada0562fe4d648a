// Keeps a copy of one space's memory in a JSON file, equal to the store. It needs Node 20 and no packages.
//
//     node examples/mirror.mjs http://127.0.0.1:8080 acme memory.json
//
// A gateway's token is read from FOREBAY_TOKEN.

import { renameSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

const [gateway, space, file] = process.argv.slice(2);
if (!file) {
  console.error("usage: node mirror.mjs GATEWAY_URL SPACE FILE");
  process.exit(2);
}
const headers = process.env.FOREBAY_TOKEN ? { Authorization: `Bearer ${process.env.FOREBAY_TOKEN}` } : {};
// A listing also has these, which are stored but are not memory now.
const WITHDRAWN = new Set(["revoked", "disputed", "held", "discarded"]);

async function get(path, query, signal) {
  const response = await fetch(new URL(`${path}?${new URLSearchParams(query)}`, gateway), { headers, signal });
  if (!response.ok) throw new Error(`${path} answered ${response.status}: ${await response.text()}`);
  return response;
}

async function listed() {
  const memory = new Map();
  for (let cursor = {}; cursor; ) {
    const page = await (await get("/v1/candidates", { space, source: "memory", limit: 1000, ...cursor })).json();
    for (const { state, candidate } of page.items) {
      if (!WITHDRAWN.has(state) && !candidate.scope?.task) memory.set(candidate.id, candidate);
    }
    cursor = page.next && { cursor: page.next };
  }
  return memory;
}

// Yields the server-sent events that have arrived together, so that a burst is saved once.
async function* bursts(response) {
  let rest = "";
  for await (const chunk of response.body.pipeThrough(new TextDecoderStream())) {
    const lines = (rest + chunk).split("\n");
    rest = lines.pop();
    yield lines.filter((line) => line.startsWith("data:")).map((line) => JSON.parse(line.slice(5)));
  }
}

function save(memory) {
  writeFileSync(`${file}.new`, JSON.stringify(Object.fromEntries(memory)), { mode: 0o600 });
  renameSync(`${file}.new`, file);
}

async function follow(signal) {
  // A change is published just before it is stored, so a listing may lack one that is already on the topic. Reading
  // from the start covers that, and does no harm, because each change comes with the id's present content.
  const stream = await get("/v1/memory-changes", { space, from_start: true }, signal);
  const memory = await listed();
  save(memory);
  for await (const changes of bursts(stream)) {
    for (const change of changes) {
      if (change.type === "error") throw new Error(change.error.message);
      if (change.candidate) memory.set(change.id, change.candidate);
      else memory.delete(change.id);
    }
    if (changes.length) save(memory);
  }
}

for (;;) {
  const connection = new AbortController();
  await follow(connection.signal).catch((error) => console.error(`starting again: ${error.message}`));
  connection.abort();
  await sleep(1000);
}
