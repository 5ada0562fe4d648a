// A scope as people type it and as the console prints it. Whatever is printed can be typed back.

import { problem } from "./api.js";
import { name } from "./dom.js";

const NEEDS_JSON = /[\s,|={"]/;

/** Reads `user=ana task=t1`, with spaces or commas between labels. A repeated label, or `a|b`, means any of them. */
export function parseScope(text = "") {
  const typed = text.trim();
  if (typed.startsWith("{")) {
    try {
      return JSON.parse(typed);
    } catch {
      throw problem({ message: "The scope starts with { and is not valid JSON." });
    }
  }
  const scope = new Map();
  for (const pair of typed.replace(/\s*([=|])\s*/g, "$1").split(/[\s,]+/).filter(Boolean)) {
    const [, label, value] = pair.match(/^([^=]+)=([^=]+)$/) ?? [];
    if (!label) throw problem({ message: "Write the scope as label=value, such as user=ana task=t1. Use JSON if a value has a space." });
    scope.set(label, [...new Set([...(scope.get(label) ?? []), ...value.split("|")])]);
  }
  return Object.fromEntries([...scope].map(([label, values]) => [label, values.length > 1 ? values : values[0]]));
}

export function printScope(scope) {
  const pairs = Object.entries(scope).map(([label, value]) => [label, [value].flat()]);
  if (pairs.flat(2).some((word) => NEEDS_JSON.test(word))) return JSON.stringify(scope);
  return pairs.map(([label, values]) => `${label}=${values.join("|")}`).join(" ");
}

export const labels = (scope) => (Object.keys(scope).length ? name(printScope(scope)) : "none");

/** A typed scope as the listing routes take it. */
export const scopeParameter = (text) => (text ? JSON.stringify(parseScope(text)) : null);
