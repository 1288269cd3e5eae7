// Runs the editor's statements, and shows the last one's rows in a table and on the map.

import { query } from "./api.js";
import { byId, counted, element, messageOf } from "./dom.js";
import * as map from "./map.js";
import { isOnEarth, shaper } from "./shapes.js";

/** @import {Column, Result} from "./api.js" */

const MOST_TABLE_ROWS = 1000;
const MOST_TABLE_CELLS = 20_000;
const MOST_CELL_CHARACTERS = 10_000;

/** @type {AbortController | undefined} */
let running;

export function cancel() {
  running?.abort(new Error("Cancelled. A statement that was already committing may still commit."));
}

/** @param {string} sql */
export async function run(sql) {
  cancel();
  const own = new AbortController();
  running = own;
  const started = performance.now();
  report("Running…", "", true);
  try {
    const result = await query(sql, own.signal);
    const time = `${Math.round(performance.now() - started).toLocaleString("en")} ms`;
    report(`${show(result)} · ${time}`, "", false);
  } catch (error) {
    if (running !== own) return;
    byId("result").replaceChildren();
    report("", messageOf(error), false);
  }
}

/**
 * @param {string} status
 * @param {string} error
 * @param {boolean} isRunning
 */
function report(status, error, isRunning) {
  byId("status").textContent = status;
  byId("error").textContent = error;
  byId("error").hidden = !error;
  byId("cancel").hidden = !isRunning;
}

/**
 * Gives a summary.
 * @param {Result} result
 */
function show({ columns, rows, isCut, affected }) {
  if (affected !== undefined) {
    byId("result").replaceChildren();
    return affected === null ? "Done" : `${counted(affected, "row")} affected`;
  }
  const listed = rows.slice(0, Math.min(MOST_TABLE_ROWS, Math.ceil(MOST_TABLE_CELLS / columns.length)));
  const headings = columns.map(({ name, type, numeric }) =>
    element("th", numeric ? "number" : "", name, element("div", "faint", type)),
  );
  const body = listed.map(({ cells }) => element("tr", "", ...cells.map((text, place) => cell(text, columns[place]))));
  const head = element("thead", "", element("tr", "", ...headings));
  byId("result").replaceChildren(element("table", "", head, element("tbody", "", ...body)));

  const shapes = rows.map(shaper(columns));
  map.show("result", () => shapes);
  map.fit(["result"], isOnEarth(columns));
  const summary = `${isCut ? "The first " : ""}${counted(rows.length, "row")}`;
  return listed.length < rows.length ? `${summary}, ${listed.length.toLocaleString("en")} in the table` : summary;
}

/**
 * @param {string | null} text
 * @param {Column} column
 */
function cell(text, { numeric }) {
  const made = element("td", numeric ? "number" : "", text?.slice(0, MOST_CELL_CHARACTERS) ?? "NULL");
  made.classList.toggle("null", text === null);
  made.classList.toggle("lines", text?.includes("\n") ?? false);
  made.title = text?.slice(0, MOST_CELL_CHARACTERS) ?? "";
  return made;
}
