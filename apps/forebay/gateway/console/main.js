// The frame: the token, the space, the theme, and which view the address names.

import { address, go, note, place } from "./address.js";
import { call, token } from "./api.js";
import { bundles } from "./bundles.js";
import { candidates } from "./candidates.js";
import { badge, failure, field, fill, h, load, titled } from "./dom.js";
import { funnel } from "./funnel.js";
import { isOperator, isScoped, seesDeadLetters, seesStatus } from "./grants.js";
import { report, watchHealth } from "./health.js";
import { history } from "./history.js";
import { pipeline } from "./pipeline.js";
import { playground } from "./playground.js";
import { reviews } from "./reviews.js";
import { tasks } from "./tasks.js";

// `isFor` says which tokens may open a view. One with a `tab` has none of its own.
const VIEWS = {
  bundles: { draw: bundles },
  tasks: { draw: tasks },
  candidates: { draw: candidates },
  history: { draw: history, tab: "candidates" },
  playground: { draw: playground },
  reviews: { draw: reviews, isFor: isOperator },
  funnel: { draw: funnel, isFor: (grant) => !isScoped(grant) },
  pipeline: { draw: pipeline, isFor: (grant) => seesStatus(grant) || seesDeadLetters(grant) },
};
const [main, nav, session, spaces] = ["main", "views", "session", "spaces"].map((id) => document.getElementById(id));
const system = matchMedia("(prefers-color-scheme: dark)");
let access = null;
let signedIn = new AbortController();
let leaving = new AbortController();

const mayOpen = (view) => VIEWS[view].isFor?.(access.grant) ?? true;
const currentView = () => (Object.hasOwn(VIEWS, place()[0]) ? place()[0] : "bundles");

function show() {
  if (!access) return;
  leaving.abort();
  leaving = new AbortController();
  const [view, parameters] = [currentView(), place()[1]];
  const space = parameters.space ?? "";
  for (const tab of nav.children) {
    tab.href = address(tab.dataset.view, { space });
    if (tab.dataset.view === (VIEWS[view].tab ?? view)) tab.setAttribute("aria-current", "page");
    else tab.removeAttribute("aria-current");
  }
  session.querySelector("input").value = space;
  document.title = `${titled(view)} · Forebay`;
  const hadFocus = main.contains(document.activeElement);
  const context = { access, grant: access.grant, signal: leaving.signal };
  fill(main, mayOpen(view) ? VIEWS[view].draw({ ...parameters, space }, context) : failure({ message: `This token may not open ${titled(view)}.` }));
  if (hadFocus) main.focus({ preventScroll: true });
}

function themeButton() {
  const root = document.documentElement;
  const isDark = () => (root.dataset.theme ?? (system.matches && "dark")) === "dark";
  const text = () => (isDark() ? "Light" : "Dark");
  const onclick = () => {
    root.dataset.theme = isDark() ? "light" : "dark";
    localStorage.setItem("forebay-theme", root.dataset.theme);
    fill(button, text());
  };
  const button = h("button", { onclick, title: "Switch the theme" }, text());
  system.onchange = () => fill(button, text());
  return button;
}

/** Shows the form, and nothing of the last session. The address stays, so that a link opens after signing in. */
function signIn(error) {
  token.forget();
  access = null;
  signedIn.abort();
  leaving.abort();
  report(null);
  const input = h("input", { type: "password", required: true, autocomplete: "off", pattern: "[ -~]+" });
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(input.value.trim());
    start();
  };
  fill(nav);
  fill(spaces);
  fill(session, themeButton());
  fill(
    main,
    h("form.card.stack.signin", { onsubmit },
      h("h1", null, "Sign in"),
      h("p.soft", null, "This gateway needs a token. It is kept in this tab until you close it."),
      field("Token", input),
      error && failure(error),
      h("button.primary", null, "Sign in")),
  );
  input.focus();
}

/** The proxy's link carries a token. It leaves the address at once, so that a link copied later does not have it. */
function takeToken() {
  const [view, { token: given, ...parameters }] = place();
  if (!given) return false;
  token.set(given);
  note(view, parameters, true);
  return true;
}

function signOut() {
  sessionStorage.clear();
  window.history.replaceState(null, "", location.pathname);
  signIn();
}

/** Fills the list that the space fields offer. It is read on demand, since it can be costly for a scoped token. */
async function offerSpaces({ target }) {
  if (target.list !== spaces) return;
  const page = await call("spaces", { query: { limit: 1000 }, signal: signedIn.signal }).catch(() => null);
  if (page) fill(spaces, page.items.map((space) => new Option(space, space)));
}

async function start() {
  signedIn.abort();
  const { signal } = (signedIn = new AbortController());
  const opening = h(".stack.narrow");
  fill(main, opening);
  await load(opening, async () => {
    access = await call("access", { signal });
  });
  if (signal.aborted) return;
  if (!access) return opening.append(h("p", null, h("button", { onclick: start }, "Try again")));
  const onchange = ({ target }) => go(VIEWS[currentView()].tab ?? currentView(), { space: target.value.trim() });
  const tabs = Object.keys(VIEWS).filter((view) => !VIEWS[view].tab && mayOpen(view));
  fill(nav, tabs.map((view) => h("a", { "data-view": view }, titled(view))));
  fill(
    session,
    h("input", { list: "spaces", autocomplete: "off", placeholder: "All spaces", "aria-label": "Filter by space", onchange }),
    access.has_tokens && [badge(`${access.grant.name} · ${access.grant.role}`), h("button", { onclick: signOut }, "Sign out")],
    themeButton(),
  );
  watchHealth(signal);
  show();
}

const theme = localStorage.getItem("forebay-theme");
if (theme) document.documentElement.dataset.theme = theme;
document.getElementById("skip").addEventListener("click", () => main.focus());
addEventListener("focusin", offerSpaces);
addEventListener("unauthorized", ({ detail }) => signIn(detail));
addEventListener("hashchange", () => (takeToken() ? start() : show()));
takeToken();
start();
