// Ask for a bundle, and see it change with the budget.
// The address holds the question and its request id, so a link or Back shows the same answer without asking again.

import { note } from "./address.js";
import { call, explain, newId } from "./api.js";
import { bundleView } from "./bundle.js";
import { empty, field, h, load } from "./dom.js";
import { onlySpace } from "./grants.js";
import { parseScope } from "./scope.js";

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
  for (const [key, input] of Object.entries(inputs)) input.value = parameters[key] || (defaults[key] ?? "");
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
    const question = { ...typed(), request: `playground-${newId()}` };
    const { space, query, format, policy, request } = question;
    note("playground", question, replaces);
    load(result, async () => {
      const terms = { budget: Number(question.budget), scope: parseScope(question.scope), policy: policy || null };
      // A trial must not become a step of the task that it names, which would cost the agent its prompt cache.
      const body = { id: request, space, query, format, ...terms, continuity: "off" };
      const bundle = await call("admit", { body, signal: latest });
      const explanation = explain({ space, request }, latest, bundle.position == null ? 0 : 10);
      return bundleView(bundle, explanation, { ...context, onAsk: askingAbout(question) });
    });
  }

  async function earlierAnswer() {
    try {
      const explanation = await explain({ space: parameters.space, request: parameters.request }, signal);
      return bundleView(explanation.bundle, explanation, { ...context, candidate: parameters.candidate, onAsk: askingAbout(parameters) });
    } catch (error) {
      if (error.code !== "not_found") throw error;
      return empty("That answer is not on record", "It failed, was erased, has left the replay window, or is not for this token. Press Ask for a new one.");
    }
  }

  const onsubmit = (event) => {
    event.preventDefault();
    ask(false);
  };
  const form = h("form.card.stack.tight", { onsubmit, autocomplete: "off" },
    h("h1", null, "Playground"),
    field("Space", inputs.space), field("Query", inputs.query), field("Scope", inputs.scope),
    field("Format", inputs.format), field("Policy", inputs.policy), field("Budget, in tokens", inputs.budget),
    slider,
    h("button.primary", null, "Ask"),
    h("p.soft.small", null, "These are real requests: they show among the bundles and count in the funnel."));
  placeSlider();
  if (parameters.request) load(result, earlierAnswer);
  else if (form.checkValidity()) ask(true);
  else result.append(empty("Try a request", "Name a space, write a query and ask. Then move the slider to see what enters, shortens or leaves."));
  return h(".split", null, form, result);
}
