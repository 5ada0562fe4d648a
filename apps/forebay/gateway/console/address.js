// The address holds all of a view's state, as `#view?name=value`, so that a link or Back opens the same thing.

import { h } from "./dom.js";

export function address(view, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  return given.length ? `#${view}?${new URLSearchParams(given)}` : `#${view}`;
}

export function place() {
  const [view, ...query] = location.hash.slice(1).split("?");
  return [view, Object.fromEntries(new URLSearchParams(query.join("?")))];
}

export const link = (view, parameters, ...children) => h("a", { href: address(view, parameters) }, ...children);

/** Opens a view. If it is the present one, it is drawn again. */
export function go(view, parameters) {
  note(view, parameters);
  dispatchEvent(new Event("hashchange"));
}

/** Records a change that the view has already made itself. Back skips a change that `replaces` the last one. */
export function note(view, parameters, replaces = false) {
  const hash = address(view, parameters);
  history[replaces || hash === location.hash ? "replaceState" : "pushState"](null, "", hash);
}

/** The parameters that open one answer. `in` is its space, which the list's own filter need not name. */
export const answerAt = ({ space, request, answer }) => ({ in: space, request, answer });
