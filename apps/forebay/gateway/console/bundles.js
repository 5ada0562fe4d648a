// Past and arriving bundles, beside the one that is chosen.
// The list is read from the ledger, which has the order and the questions. The stream only says when to read it again.

import { address, answerAt, note } from "./address.js";
import { call, explain, follow, pause, repeat, whenVisible } from "./api.js";
import { budgetBar, bundleView } from "./bundle.js";
import { badge, count, empty, failure, fill, h, name, oneLine, plural, stored, when, words } from "./dom.js";
import { isHealthy, onHealthChange } from "./health.js";
import { pager, searchForm } from "./listing.js";
import { REFRESH_EVERY, keepCurrent } from "./refresh.js";
import { scopeParameter } from "./scope.js";

const MOST_UNRECORDED = 5;
const MOST_LIVE_DELAY = 4000;

export function bundles(parameters, context) {
  const { space, search, scope, task, since, until, cursor } = parameters;
  const filters = { space, search, scope, task, since, until, cursor };
  const { signal } = context;
  const isFiltered = Boolean(search || scope || task || since || until);
  const list = h("ol", { "aria-label": "Bundles, newest first", onkeydown: step });
  const [state, footer] = [h("span", { role: "status" }), h("footer", null, h("p.soft.small", null, "Waiting for an answer…"))];
  const [detail, unrecorded] = [h(".stack"), h(".stack.tight")];
  let rows = new Map();
  let chosen = null;
  let opened = new AbortController();
  // A bundle can arrive just before its ledger record, so each arrival is followed by two reads.
  let readsOwed = 1;
  let [isListening, hasFailed, lastRead, lastDrawn] = [false, false, 0, null];
  // When the oldest bundle arrived that no read has been started for, and the same for the read under way.
  let [unreadSince, readingSince] = [Infinity, Infinity];

  function open(wanted) {
    chosen = wanted;
    markChosen();
    const query = { space: wanted.in ?? space, request: wanted.request, answer: wanted.answer };
    const onAsk = (candidate) => note("bundles", { ...filters, ...wanted, candidate });
    opened.abort();
    opened = new AbortController();
    const shown = AbortSignal.any([signal, opened.signal]);
    keepCurrent(detail, shown, () => explain(query, shown), (explanation) => {
      // A watch's later answers must not take the place of the one that is being read.
      Object.assign(query, { space: explanation.space, answer: explanation.answer });
      if (chosen === wanted) chosen = answerAt(explanation);
      markChosen();
      return bundleView(explanation.bundle, explanation, { ...context, candidate: wanted.candidate, onAsk });
    });
  }

  function markChosen() {
    const current = rows.get(keyOf(chosen ?? {}));
    for (const row of rows.values()) {
      row.firstChild.ariaCurrent = row === current ? "true" : null;
      row.firstChild.tabIndex = row === (current ?? list.firstChild) ? 0 : -1;
    }
  }

  function row(past) {
    const onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      // The arrow keys walk the list without filling the browser's history.
      note("bundles", { ...filters, ...answerAt(past) }, !event.isTrusted);
      open(answerAt(past));
      if (event.isTrusted && detail.offsetTop > list.offsetTop) detail.scrollIntoView();
    };
    return h("li", null, h("a", { href: address("bundles", { ...filters, ...answerAt(past) }), onclick }, summary(past)));
  }

  function step(event) {
    const at = event.target.closest("li");
    const targets = { ArrowDown: at?.nextSibling, ArrowUp: at?.previousSibling, Home: list.firstChild, End: list.lastChild };
    if (!Object.hasOwn(targets, event.key)) return;
    event.preventDefault();
    targets[event.key]?.firstChild.focus();
    targets[event.key]?.firstChild.click();
  }

  async function read() {
    // No stream announces an erasure, and a scoped token's leaves out what a service asked in its scope.
    const isDue = performance.now() - lastRead > REFRESH_EVERY;
    if (!readsOwed && !isDue) return;
    readsOwed = Math.max(readsOwed - 1, 0);
    lastRead = performance.now();
    [readingSince, unreadSince] = [Math.min(unreadSince, lastRead), Infinity];
    try {
      draw(await call("requests", { query: { ...filters, scope: scopeParameter(scope) }, signal }));
      hasFailed = false;
    } catch (error) {
      if (signal.aborted) return;
      hasFailed = true;
      if (error.code === "unavailable" || error.status >= 429) readsOwed = 1;
      fill(footer, failure(error));
    }
    readingSince = Infinity;
    showState();
  }

  function draw(page) {
    if (JSON.stringify(page) === lastDrawn && !hasFailed) return;
    lastDrawn = JSON.stringify(page);
    const focused = list.contains(document.activeElement) ? document.activeElement : null;
    const kept = (past) => (past.erased ? null : rows.get(keyOf(answerAt(past))));
    rows = new Map(page.items.map((past) => [keyOf(answerAt(past)), kept(past) ?? row(past)]));
    fill(list, [...rows.values()]);
    fill(footer, pager("bundles", filters, page));
    focused?.focus({ preventScroll: true });
    if (!chosen && page.items.length) open(answerAt(page.items[0]));
    if (!chosen) fill(detail, isFiltered ? empty("No bundle matches", "The search covers the replay window.") : firstSteps(space, context.access));
    markChosen();
  }

  function showState() {
    const isBehind = performance.now() - Math.min(unreadSince, readingSince) > MOST_LIVE_DELAY;
    const isConnected = isListening && isHealthy() && !hasFailed;
    const text = cursor ? "older page" : !isConnected ? "waiting" : isBehind ? "catching up" : "live";
    if (state.textContent !== text) fill(state, badge(text, !cursor && (text === "live" ? "good" : "warn")));
  }

  function hear(bundle) {
    readsOwed = 2;
    unreadSince = Math.min(unreadSince, performance.now());
    if (bundle.position != null) return;
    const title = h("p.small", null, "Request ", name(bundle.request), " in ", name(bundle.space), " failed before admission, so it is not listed:");
    fill(unrecorded, h("div", null, title, failure(bundle.error)), [...unrecorded.children].slice(0, MOST_UNRECORDED - 1));
  }

  async function listen() {
    const onOpen = () => ([isListening, readsOwed] = [true, 1]);
    while (!signal.aborted) {
      await whenVisible();
      // A browser allows six connections to a host, so a hidden tab gives its stream up.
      const hidden = new AbortController();
      const listening = AbortSignal.any([signal, hidden.signal]);
      document.addEventListener("visibilitychange", () => hidden.abort(), { signal: listening });
      try {
        for await (const bundle of follow("bundles", { query: { space }, signal: listening, onOpen })) hear(bundle);
      } catch {
        // The badge says that the list is waiting, and the stream is opened again.
      }
      hidden.abort();
      isListening = false;
      await pause(2000);
    }
  }

  if (parameters.request) open({ in: parameters.in, request: parameters.request, answer: parameters.answer, candidate: parameters.candidate });
  if (!cursor) listen();
  repeat(signal, 1000, read);
  repeat(signal, 250, showState);
  onHealthChange(showState, signal);
  return h(".split", null,
    h("section.card.feed", null, h("header.stack.tight", null, h(".row.ends", null, h("h1", null, "Bundles"), state), form(filters)), list, footer),
    h(".stack", null, unrecorded, detail));
}

const keyOf = (at) => JSON.stringify([at.in, at.answer]);

function form(filters) {
  const time = () => h("input", { placeholder: "2026-03-01 09:00" });
  const controls = {
    search: ["Question or request id", h("input", { type: "search" })],
    scope: ["Scope", h("input", { placeholder: "user=ana" })],
    task: ["Task", h("input")],
    since: ["Since (UTC)", time()],
    until: ["Until (UTC)", time()],
  };
  const open = Boolean(filters.scope || filters.task || filters.since || filters.until);
  const arrange = ([first, ...rest]) => [first, h("details.small", { open }, h("summary", null, "More filters"), h(".filters", null, rest))];
  return searchForm("bundles", filters, controls, arrange);
}

function summary(past) {
  return [
    oneLine(past.erased ? "(erased)" : past.query || "(no question)"),
    h("span.row.ends.soft.small", null, when(past.time), past.watch ? badge(`watch ${past.watch}`) : name(past.request)),
    budgetBar(past, true),
    h("span.row.ends.soft.small", null,
      name(past.space),
      past.error ? badge(words(past.error.code), "bad") : h("span.number", null, `${outcome(past)} · ${count(past.tokens)} / ${count(past.budget)}`)),
  ];
}

function outcome({ admitted, passed_over, is_recall }) {
  if (is_recall) return "recall";
  if (admitted) return plural(admitted, "item");
  return passed_over ? `${count(passed_over)} relevant, none entered` : "nothing entered";
}

function firstSteps(space, access) {
  const own = [space, ...access.grant.spaces].find((each) => /^[\w.-]+$/.test(each)) ?? "acme";
  const curl = (route, body) =>
    `curl ${new URL(`v1/${route}`, location.href)}${access.has_tokens ? ' -H "Authorization: Bearer $FOREBAY_TOKEN"' : ""} \\\n` +
    `  -d '${JSON.stringify(body)}'`;
  const put = { type: "put", space: own, id: "db", source: "memory", text: "The event store runs on PostgreSQL." };
  return empty(
    "No bundles yet",
    "Each bundle appears here when an agent asks for it. To see one now, publish a candidate and ask a question:",
    stored(`${curl("events", put)}\n\n${curl("admit", { space: own, query: "What does the event store run on?", budget: 512 })}`),
  );
}
