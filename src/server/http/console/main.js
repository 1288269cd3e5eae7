// Joins the parts of the console to the page.

import { texts, usePassword } from "./api.js";
import { byId, element, messageOf } from "./dom.js";
import { pictures } from "./layouts.js";
import * as live from "./live.js";
import * as results from "./results.js";
import { charts } from "./scheduler.js";

const REFRESH_MILLISECONDS = 2000;
/** @type {Record<string, (() => Promise<Node[]>) | undefined>} */
const VIEWS = { layouts: pictures, scheduler: charts };

const editor = byId("sql", HTMLTextAreaElement);
const tabs = [...document.querySelectorAll("button")].filter((button) => button.dataset.view);
let shown = "query";

async function run() {
  const selected = editor.value.slice(editor.selectionStart, editor.selectionEnd);
  sessionStorage.setItem("sql", editor.value.slice(0, 1_000_000));
  await results.run(selected.trim() || editor.value.trim() || editor.placeholder);
  // If the server has gone, the statement has said so.
  await listNames().catch(() => {});
}

/**
 * @param {string} id
 * @param {string[][]} rows
 * @param {(name: string) => void} choose
 */
function list(id, rows, choose) {
  const items = rows.map(([name]) => {
    const button = element("button", "", name);
    button.addEventListener("click", () => choose(name));
    return element("li", "", button);
  });
  byId(id).replaceChildren(...(items.length > 0 ? items : [element("li", "null", "none yet")]));
}

async function listNames() {
  list("tables", await texts("SHOW TABLES"), (name) => {
    editor.value = `FROM "${name.replaceAll('"', '""')}" LIMIT 10000`;
    run();
  });
  list("continuous", await texts("SHOW CONTINUOUS QUERIES"), live.watch);
}

async function refresh() {
  const view = shown;
  const parts = await VIEWS[view]?.().catch((error) => [element("p", "", messageOf(error))]);
  if (parts) byId(view).replaceChildren(...parts);
}

async function keepRefreshing() {
  if (!document.hidden) await refresh();
  setTimeout(keepRefreshing, REFRESH_MILLISECONDS);
}

/** A link may fill the editor. It runs anything only if it has the password, so that no other site's link can. */
async function followLink() {
  const link = new URLSearchParams(location.hash.slice(1));
  history.replaceState(null, "", location.pathname);
  const [password, sql, watched] = ["password", "sql", "watch"].map((name) => link.get(name));
  editor.value = sql ?? sessionStorage.getItem("sql") ?? "";
  if (password) usePassword(password);
  const given = sessionStorage.getItem("authorization");
  await listNames();
  // A wrong password has been replaced by one that the user typed.
  if (!password || given !== sessionStorage.getItem("authorization")) return;
  if (sql) await run();
  if (watched) live.watch(watched);
}

for (const tab of tabs) {
  tab.addEventListener("click", () => {
    shown = tab.dataset.view ?? shown;
    for (const other of tabs) {
      other.setAttribute("aria-current", String(other === tab));
      byId(other.dataset.view ?? "").hidden = other !== tab;
    }
    refresh();
  });
}
editor.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run();
});
byId("run").addEventListener("click", run);
byId("cancel").addEventListener("click", results.cancel);
byId("stop").addEventListener("click", live.stop);
followLink();
keepRefreshing();
