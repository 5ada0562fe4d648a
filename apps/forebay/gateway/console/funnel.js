// From remembered to helpful, and how much of what entered went stale.

import { link } from "./address.js";
import { call } from "./api.js";
import { card, count, empty, h, heading, load, name, percent, plural, segment, source, table, tile, titled, when } from "./dom.js";

const STAGES = ["shortlisted", "admitted", "used", "helpful"];
const COLUMNS = ["#Shortlisted", "#Admitted", "#Used", "#Helpful", "#Stale"];
const MOST_SHOWN = 20;

const cells = (stages) => [...STAGES.map((stage) => count(stages[stage])), percent(stages.stale_share)];

export function funnel({ space }, { signal }) {
  const result = h(".stack");
  const refresh = () =>
    load(result, async () => {
      const funnels = await call("funnel", { query: { space }, signal });
      if (!funnels.length) return empty("Nothing to count yet", "Publish candidates and ask for bundles. Send feedback events to fill the used and helpful stages.");
      return [funnels.length === 1 ? oneSpace(funnels[0]) : everySpace(funnels), h("p.soft.small", null, "Counted at ", when(new Date().toISOString()), ".")];
    });
  refresh();
  return h(".stack", null,
    heading("Funnel", "How far candidates get, within the replay window.", h("button", { onclick: refresh }, "Refresh")),
    result);
}

function everySpace(funnels) {
  const row = ({ space, bundles, total }) => [link("funnel", { space }, name(space)), count(bundles), count(total.remembered), ...cells(total)];
  return card("Spaces", table(["Space", "#Bundles", "#Remembered", ...COLUMNS], funnels.map(row)));
}

function oneSpace({ space, bundles, total, sources, candidates }) {
  const stage = (each) => [
    h("span", null, titled(each)),
    h(".bar", null, segment(total[each] / (total.shortlisted || 1))),
    h("strong.number", null, count(total[each])),
  ];
  const most = Object.entries(candidates).sort((a, b) => b[1].admitted - a[1].admitted).slice(0, MOST_SHOWN);
  return [
    h(".tiles", null,
      tile("Remembered", count(total.remembered), ["candidates that ", name(space), " can draw on"]),
      tile("Admitted", count(total.admitted), `items in ${plural(bundles, "bundle")}`),
      tile("Used", percent(total.used / (total.admitted || 1)), "of what was admitted, by feedback"),
      tile("Stale rate", percent(total.stale_share), `${count(total.stale)} later superseded or revoked`, total.stale && "warn")),
    h(".pair", null,
      card("Stages", h(".stages", null, STAGES.map(stage)), h("p.soft.small", null, "A candidate counts once for each bundle.")),
      card("By source", table(["Source", "#Remembered", ...COLUMNS], Object.entries(sources).map(([each, stages]) => [source(each), count(stages.remembered), ...cells(stages)])))),
    most.length > 0 &&
      card("Most admitted", table(["Candidate", ...COLUMNS], most.map(([candidate, stages]) => [link("history", { space, candidate }, name(candidate)), ...cells(stages)]))),
  ];
}
