// The tasks that asked for bundles lately, and one task's timeline.

import { link } from "./address.js";
import { call } from "./api.js";
import { count, empty, h, heading, name, revealed, table, when } from "./dom.js";
import { pager, searchForm } from "./listing.js";
import { keepCurrent } from "./refresh.js";
import { timeline } from "./timeline.js";

const REQUESTS_READ = 1000;
const STEPS_SHOWN = 300;

export function tasks({ space, task, cursor }, { signal }) {
  const filters = { space, task, cursor };
  const result = h(".stack");
  const read = () => call("requests", { query: { ...filters, limit: task ? STEPS_SHOWN : REQUESTS_READ }, signal });
  keepCurrent(result, signal, read, (page) => {
    if (!task) return recentTasks(page);
    if (!page.total) return empty("No request of this task", "Check its name and its space. The timeline covers the replay window.");
    return [timeline(page.items), page.total > page.items.length && pager("tasks", filters, page)];
  });
  return h(".stack", null,
    heading(task ? ["Task ", name(task)] : "Tasks", "Each step's tokens by source, how many a prompt cache can serve, and why the cache broke."),
    h(".card", null, searchForm("tasks", filters, { task: ["Task", h("input", { type: "search" })] })),
    result);
}

function recentTasks(page) {
  const named = page.items.flatMap((past) => [past.scope.task ?? []].flat().map((task) => ({ ...past, task })));
  const row = (requests) => {
    const [{ space, task, time, query }] = requests;
    return [[link("tasks", { space, task }, name(task)), h("span.preview", null, revealed(query))], name(space), when(time), count(requests.length)];
  };
  const byTask = Map.groupBy(named, ({ space, task }) => JSON.stringify([space, task]));
  if (!byTask.size) return empty("No tasks yet", "A request with a task label in its scope is a step of that task.");
  return h(".card.stack.tight", null,
    table(["Task and its last question", "Space", "Last asked", "#Requests"], [...byTask.values()].map(row)),
    page.next && h("p.soft.small", null, `These are from the latest ${count(page.items.length)} of ${count(page.total)} requests. Search for an older task by its name.`));
}
