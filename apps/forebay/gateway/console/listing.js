// The search form and the pager that the lists share. Both work through the address.

import { go, link } from "./address.js";
import { count, field, h } from "./dom.js";

/** `controls` is {parameter: [label, element]}. Submitting starts again at the first page. */
export function searchForm(view, parameters, controls, arrange = (fields) => fields) {
  const entries = Object.entries(controls);
  for (const [key, [, control]] of entries) control.value = parameters[key] ?? "";
  const onsubmit = (event) => {
    event.preventDefault();
    const typed = entries.map(([key, [, control]]) => [key, control.value.trim()]);
    go(view, { space: parameters.space, ...Object.fromEntries(typed) });
  };
  const fields = entries.map(([, [label, control]]) => field(label, control));
  return h("form.filters", { onsubmit, role: "search", autocomplete: "off" }, arrange(fields), h("button", null, "Search"));
}

export const choice = (any, values) =>
  h("select", null, new Option(any, ""), values.map((value) => new Option(value.replaceAll("_", " "), value)));

export function pager(view, filters, page) {
  return h("p.row.ends.small.pager", null,
    h("span.soft", null, `${count(page.items.length)} of ${count(page.total)}, newest first`),
    h("span.row", null,
      filters.cursor && link(view, { ...filters, cursor: null }, "Newest"),
      page.next && link(view, { ...filters, cursor: page.next }, "Older")));
}
