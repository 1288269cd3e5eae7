// Talks to the server, and asks for the password when it is wanted.

import { byId } from "./dom.js";

/**
 * @typedef {{name: string, type: string, numeric: boolean, srid: number | null}} Column
 * @typedef {{type: string, coordinates?: any, geometries?: Geometry[]}} Geometry
 * @typedef {{cells: (string | null)[], shapes: Geometry[]}} Row
 * @typedef {{columns: Column[], rows: Row[], isCut: boolean, affected?: number | null}} Result
 */

const MOST_ROWS = 50_000;

/** @type {Promise<void> | undefined} */
let asking;

/**
 * It is kept for this tab only, and never as a cookie, which a browser would send unasked.
 * @param {string} password
 */
export function usePassword(password) {
  const bytes = new TextEncoder().encode(`terrane:${password}`);
  sessionStorage.setItem("authorization", `Basic ${btoa(String.fromCharCode(...bytes))}`);
}

async function askForPassword() {
  const dialog = byId("login", HTMLDialogElement);
  const input = byId("password", HTMLInputElement);
  if (sessionStorage.getItem("authorization")) byId("hint").textContent = "That password is wrong.";
  dialog.showModal();
  await new Promise((closed) => dialog.addEventListener("close", closed, { once: true }));
  if (input.value) usePassword(input.value);
  input.value = "";
  asking = undefined;
}

/**
 * The lines of a response, as they come.
 * @param {string} path
 * @param {RequestInit} request
 * @returns {AsyncGenerator<string[]>}
 */
async function* lines(path, request) {
  let response;
  while (!response || response.status === 401) {
    if (response || !sessionStorage.getItem("authorization")) {
      asking ??= askForPassword();
      await asking;
    }
    const authorization = sessionStorage.getItem("authorization") ?? "";
    response = await fetch(path, { ...request, headers: { authorization } }).catch((cause) => {
      throw request.signal?.aborted ? cause : new Error("The server does not answer.");
    });
  }
  if (!response.ok || !response.body) {
    const { error, sqlstate } = await response.json();
    throw new Error(`${error} (SQLSTATE ${sqlstate})`);
  }
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    let rest = "";
    for (let part = await reader.read(); !part.done; part = await reader.read()) {
      const whole = part.value.split("\n");
      whole[0] = rest + whole[0];
      rest = whole.pop() ?? "";
      yield whole;
    }
  } catch (cause) {
    throw request.signal?.aborted ? cause : new Error("The rows were cut short; system.queries has the cause.");
  } finally {
    reader.cancel().catch(() => {});
  }
}

/**
 * @param {string} sql
 * @param {AbortSignal} [signal]
 */
export async function query(sql, signal) {
  /** @type {Result} */
  const result = { columns: [], rows: [], isCut: false };
  for await (const some of lines("sql?format=cells", { method: "POST", body: sql, signal })) {
    for (const line of some) {
      const value = JSON.parse(line);
      if (value.columns) result.columns = value.columns;
      else if (!value.cells) result.affected = value.rows_affected;
      else if (result.rows.length === MOST_ROWS) return { ...result, isCut: true };
      else result.rows.push(value);
    }
  }
  return result;
}

/**
 * The rows of a query, as text.
 * @param {string} sql
 */
export async function texts(sql) {
  return (await query(sql)).rows.map((row) => row.cells.map((cell) => cell ?? ""));
}

/**
 * A continuous query's answer, and then its changes.
 * @param {string} name
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<{event: string, columns: Column[], rows: Row[]}>}
 */
export async function* follow(name, signal) {
  let event = "";
  let data = [];
  for await (const some of lines(`changes/${encodeURIComponent(name)}?format=cells&since=answer`, { signal })) {
    for (const line of some) {
      if (line.startsWith("event: ")) event = line.slice("event: ".length);
      else if (line.startsWith("data: ")) data.push(JSON.parse(line.slice("data: ".length)));
      else if (line === "" && data.length > 0) {
        if (event === "error") throw new Error(data[0].error);
        yield { event, columns: data[0].columns ?? [], rows: data.slice(1) };
        data = [];
      }
    }
  }
}
