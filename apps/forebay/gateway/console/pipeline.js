// Lag and dead letters.

import { call, follow, repeat } from "./api.js";
import { badge, card, cause, count, facts, h, heading, load, name, plural, stored, sum, table, tile, when, words } from "./dom.js";
import { hasEverySpace, seesDeadLetters, seesStatus } from "./grants.js";
import { isHealthy, onHealthChange } from "./health.js";
import { keepCurrent } from "./refresh.js";

const MOST_SHOWN = 50;
const MOST_CHARACTERS = 20000;

export function pipeline({ space }, { grant, signal }) {
  const [figures, letters] = [h(".stack"), h(".stack.tight")];
  // A letter keeps its element while it is the same, so that an open one stays open when another arrives.
  let views = new Map();
  const drawLetters = (found) => {
    views = new Map(found.latest.map((letter) => [JSON.stringify(letter), views.get(JSON.stringify(letter)) ?? letterView(letter)]));
    return deadLetters(found, [...views.values()], space, grant);
  };
  let status = null;
  let readAt;
  const draw = () => [overview(status), h("p.soft.small", null, "Read at ", when(readAt), ".")];
  const readStatus = () =>
    load(figures, async () => {
      status = await call("status", { signal });
      readAt = new Date().toISOString();
      return draw();
    });
  if (seesStatus(grant)) repeat(signal, 3000, readStatus);
  onHealthChange(() => figures.querySelectorAll(".state").forEach((state) => state.replaceWith(wellBadge(state.dataset.well))), signal);
  if (seesDeadLetters(grant)) keepCurrent(letters, signal, () => readLetters(space, grant, signal), drawLetters);
  return h(".stack", null,
    heading("Pipeline", seesStatus(grant) ? "Lag is read again every few seconds." : "Lag takes a token for every space."),
    figures,
    seesDeadLetters(grant) && card("Dead letters", letters));
}

/** Kafka counts a frozen worker as a member until its session ends, so good news needs a heartbeat too. */
const wellBadge = (text) => h("span.state", { "data-well": text }, isHealthy() ? badge(text, "good") : badge("unconfirmed", "warn"));

function overview({ roles, partitions, dead_letters, problem }) {
  const named = Object.entries(roles);
  const ready = partitions.filter((partition) => partition.ready).length;
  const isInProcess = !named.length && !partitions.length && !problem;
  const roleRow = ([role, { lag, workers }]) => [role, workers ? wellBadge("running") : badge("no worker", "bad"), count(workers), count(lag)];
  const partitionRow = (each) => [each.partition, each.ready ? wellBadge("ready") : badge("not ready", "warn"), count(each.behind)];
  return [
    problem && h("p.notice.bad", null, problem),
    h(".tiles", null,
      tile("Lag", count(sum(Object.values(roles).map((role) => role.lag))), isInProcess ? "the pipeline runs inside this gateway" : "records not yet committed"),
      partitions.length > 0 && tile("Tables", `${ready} of ${partitions.length}`, "partitions ready", ready < partitions.length && "warn"),
      tile("Dead letters", count(dead_letters), "refused records, in all spaces", dead_letters && "warn")),
    !isInProcess &&
      h(".pair", null,
        card("Roles", table(["Role", "State", "#Workers", "#Lag"], named.map(roleRow))),
        card("Ledger partitions", table(["Partition", "State", "#Behind"], partitions.map(partitionRow)))),
  ];
}

/** A record whose space could not be read may be of any space, so a filter keeps it. */
async function readLetters(space, grant, signal) {
  const latest = [];
  let total = 0;
  let elsewhere = 0;
  for await (const letter of follow("dead-letters", { query: { space: hasEverySpace(grant) ? null : space }, signal })) {
    if (space && letter.space && letter.space !== space) {
      elsewhere += 1;
      continue;
    }
    total += 1;
    latest.push(letter);
    latest.sort((a, b) => Date.parse(b.time) - Date.parse(a.time)).splice(MOST_SHOWN);
  }
  return { latest, total, elsewhere };
}

function deadLetters({ total, elsewhere }, views, space, grant) {
  const notShown = [
    elsewhere > 0 && h("p.soft.small", null, `The filter hides ${plural(elsewhere, "record")} of other spaces.`),
    !hasEverySpace(grant) && h("p.soft.small", null, "A record with no readable space is shown only to a token for every space."),
  ];
  if (!total) return [h("p.soft", null, `None${space ? " in this space" : ""}. A record that the pipeline refuses is kept here with its cause.`), notShown];
  return [
    notShown,
    views,
    h("p.soft.small", null,
      total > MOST_SHOWN && `The latest ${MOST_SHOWN} of ${plural(total, "record")}. `,
      h("span.mono", null, "forebay dead-letters"), " lists them, or sends them again."),
  ];
}

function letterView({ error, time, space, origin, event_id, text, base64, withheld }) {
  const content = text ?? base64 ?? "";
  return h("details", null,
    h("summary", null, badge(words(error.code), "bad"), " ", !space && [badge("no readable space", "warn"), " "], cause(error.message), " ", h("span.soft.small", null, when(time))),
    h(".story.stack.tight", null,
      facts({
        Space: space && name(space),
        Receipt: name(event_id),
        Origin: origin && `${origin.topic}, partition ${origin.partition}, offset ${origin.offset}`,
        Encoding: base64 && "base64",
      }),
      withheld ? h("p.notice", null, "Its content is withheld, since it holds something that has been erased.") : stored(content.length > MOST_CHARACTERS ? `${content.slice(0, MOST_CHARACTERS)}…` : content)));
}
