// Ask for a bundle, and see it change with the budget.
// The address holds the question and its request id, so a link or Back shows the same answer without asking again.

import { note } from "./address.js";
import { call, explain, newId } from "./api.js";
import { bundleView } from "./bundle.js";
import { empty, failure, field, fill, h, load, name, plural } from "./dom.js";
import { onlySpace } from "./grants.js";
import { keepCurrent } from "./refresh.js";
import { parseScope, printScope } from "./scope.js";

export const isTrial = (request) => /(^|\/)playground-[0-9a-z]+$/.test(request);

const FORMATS = ["text", "openai-chat", "openai-responses", "anthropic"];
// The slider is geometric: most of what happens, happens at small budgets.
const BUDGETS = [0, ...Array.from({ length: 53 }, (_, step) => Math.round(16 * 2 ** (step / 4)))];

export function playground(parameters, context) {
  const { signal, grant } = context;
  const inputs = {
    space: h("input", { list: "spaces", required: true }),
    query: h("textarea", { rows: 4, required: true, placeholder: "What is the agent doing now?" }),
    scope: h("input", { placeholder: "user=ana task=t1" }),
    format: h("select", null, FORMATS.map((format) => h("option", null, format))),
    policy: h("input", { placeholder: "default" }),
    budget: h("input", { type: "number", min: 0, required: true, oninput: placeSlider }),
  };
  const defaults = { space: onlySpace(grant), format: "text", budget: 512 };
  const type = (values) => Object.entries(inputs).forEach(([key, input]) => (input.value = String(values[key] ?? "") || (defaults[key] ?? "")));
  // What a past request brought beside the form's fields. The address names that request, and holds none of its text.
  const { like, answer } = parameters;
  const brought = h("div");
  let original = {};
  const slider = h("input", { type: "range", max: BUDGETS.length - 1, "aria-label": "Budget slider", oninput: slide });
  const result = h(".stack");
  let asking = new AbortController();
  let timer;

  const typed = () => Object.fromEntries(Object.entries(inputs).map(([key, input]) => [key, input.value.trim()]));
  const askingAbout = (question) => (candidate) => note("playground", { ...question, candidate });

  function placeSlider() {
    slider.value = BUDGETS.findLastIndex((budget) => budget <= inputs.budget.value);
    slider.setAttribute("aria-valuetext", `${inputs.budget.value} tokens`);
  }

  function slide() {
    inputs.budget.value = BUDGETS[slider.value];
    placeSlider();
    clearTimeout(timer);
    timer = setTimeout(() => form.checkValidity() && !signal.aborted && ask(true), 200);
  }

  /** Back skips a question that `replaces` the last one in the address. */
  function ask(replaces) {
    asking.abort();
    asking = new AbortController();
    const latest = AbortSignal.any([signal, asking.signal]);
    const question = { ...typed(), like, answer, request: `playground-${newId()}` };
    const { space, query, format, policy, request } = question;
    note("playground", question, replaces);
    load(result, async () => {
      const terms = { budget: Number(question.budget), scope: parseScope(question.scope), policy: policy || null };
      // A trial must not become a step of the task that it names, which would cost the agent its prompt cache.
      const body = { id: request, space, query, format, ...terms, ...original, continuity: "off" };
      const bundle = await call("admit", { body, signal: latest });
      const explanation = explain({ space, request }, latest, bundle.position == null ? 0 : 10);
      explanation.then((first) => follow(question, latest, first), () => {});
      return bundleView(bundle, explanation, { ...context, onAsk: askingAbout(question) });
    });
  }

  function follow(question, until, drawn) {
    const read = () => explain({ space: question.space, request: question.request }, until).catch((error) => (error.code === "not_found" ? null : Promise.reject(error)));
    const draw = (explanation) =>
      explanation
        ? bundleView(explanation.bundle, explanation, { ...context, candidate: question.candidate, onAsk: askingAbout(question) })
        : empty("That answer is not on record", "It failed, was erased, has left the replay window, or is not for this token. Press Ask for a new one.");
    keepCurrent(result, until, read, draw, drawn);
  }

  async function takeOriginal() {
    const { query, scope, budget, policy, pin, candidates, bundle } = await explain({ space: parameters.space, request: like, answer }, signal);
    if (!parameters.request) type({ space: parameters.space, query, scope: printScope(scope), format: bundle.format, budget, policy: policy.name });
    original = { pin, candidates, tokenizer: bundle.tokenizer };
    if (pin.length + candidates.length === 0) return;
    inputs.query.required = false;
    fill(brought, h("p.notice.small", null, `It is asked with the ${plural(pin.length, "pin")} and ${plural(candidates.length, "inline candidate")} of `, name(like), "."));
  }

  async function start() {
    if (like) await takeOriginal().catch((error) => signal.aborted || fill(brought, failure(error)));
    if (signal.aborted) return;
    placeSlider();
    if (parameters.request) follow(parameters, AbortSignal.any([signal, asking.signal]));
    else if (form.checkValidity()) ask(true);
    else result.append(empty("Try a request", "Name a space, write a query and ask. Then move the slider to see what enters, shortens or leaves."));
  }

  const onsubmit = (event) => {
    event.preventDefault();
    ask(false);
  };
  const form = h("form.card.stack.tight", { onsubmit, autocomplete: "off" },
    h("h1", null, "Playground"),
    field("Space", inputs.space), field("Query", inputs.query), field("Scope", inputs.scope),
    field("Format", inputs.format), field("Policy", inputs.policy), field("Budget, in tokens", inputs.budget),
    slider, brought,
    h("button.primary", null, "Ask"),
    h("p.soft.small", null, "These are real requests: they show among the bundles and count in the funnel. A candidate's history leaves them out."));
  type(parameters);
  start();
  return h(".split", null, form, result);
}
