// Keeps a continuous query's answer on the map, and lists its latest changes.

import { follow } from "./api.js";
import { byId, counted, element, messageOf } from "./dom.js";
import * as map from "./map.js";
import { isOnEarth, namedCells, shaper } from "./shapes.js";

/** @import {Shape} from "./shapes.js" */

const FEED_LINES = 5;
const MOST_ROWS = 200_000;

/** @type {AbortController | undefined} */
let watching;

export function stop() {
  watching?.abort();
  byId("live").hidden = true;
  byId("feed").replaceChildren();
  map.show("live", () => []);
}

/** @param {string} name */
export async function watch(name) {
  stop();
  watching = new AbortController();
  const { signal } = watching;
  /** @type {Map<string, {count: number, shape: Shape}>} */
  const answer = new Map();
  const totals = { rows: 0, changes: 0 };
  let [isFitted, onEarth] = [false, false];
  map.show("live", () => answer.values().map(({ shape }) => shape));
  byId("live").hidden = false;
  byId("live-status").textContent = `${name}: starting…`;
  try {
    for await (const { event, columns: all, rows } of follow(name, signal)) {
      // Changes start with `_commit` and `_diff`.
      const extra = event === "changes" ? 2 : 0;
      const columns = all.slice(extra);
      const shapeOf = shaper(columns);
      for (const { cells: allCells, shapes } of rows) {
        const [cells, diff] = [allCells.slice(extra), extra ? Number(allCells[1]) : 1];
        const key = JSON.stringify(cells);
        const count = (answer.get(key)?.count ?? 0) + diff;
        if (count > 0) answer.set(key, { count, shape: shapeOf({ cells, shapes }) });
        else answer.delete(key);
        totals.rows += diff;
      }
      if (answer.size > MOST_ROWS) throw new Error(`it has over ${counted(MOST_ROWS, "row")}; watch a narrower query`);
      if (extra) {
        totals.changes += rows.length;
        const lines = rows.slice(-FEED_LINES).map(({ cells }) => {
          const verb = Number(cells[1]) > 0 ? "enters " : "leaves ";
          return element("li", "", element("span", "faint", verb), namedCells(columns, cells.slice(extra)).join("  "));
        });
        byId("feed").replaceChildren(...[...lines.reverse(), ...byId("feed").children].slice(0, FEED_LINES));
      }
      onEarth ||= isOnEarth(columns);
      if (!isFitted && event !== "answer" && totals.rows > 0) isFitted = map.fit(["result", "live"], onEarth);
      byId("live-status").textContent = `${name}: ${counted(totals.rows, "row")}, ${counted(totals.changes, "change")}`;
      map.redraw();
    }
  } catch (error) {
    if (!signal.aborted) byId("live-status").textContent = `${name} has stopped: ${messageOf(error)}`;
  }
}
