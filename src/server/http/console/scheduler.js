// The scheduler's figures over time.

import { texts } from "./api.js";
import { element, HUES } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [600, 190, 48, 10, 22];
const CHARTS = [
  { title: "Statements a second", figures: ["on_time", "missed", "refused"], isShare: false },
  { title: "Share of the cores", figures: ["utilisation", "admission_bound"], isShare: true },
  { title: "Admitted statements that missed their deadline", figures: ["miss_ratio"], isShare: true },
  { title: "Rows that are fresh", figures: ["freshness"], isShare: true },
];

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {...(Node | string)} children
 */
function drawn(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children);
  return made;
}

/**
 * @param {number[]} times In milliseconds.
 * @param {number[][]} series
 * @param {boolean} isShare
 */
function plot(times, series, isShare) {
  const greatest = Math.max(1, ...series.flat().filter(Number.isFinite));
  const step = 2 * 10 ** Math.floor(Math.log10(greatest / 2));
  const [most, first, last] = [Math.ceil(greatest / step) * step, times[0], times[times.length - 1]];
  /** @type {(time: number) => number} */
  const x = (time) => LEFT + ((WIDTH - LEFT) * (time - first)) / Math.max(last - first, 1);
  /** @type {(value: number) => number} */
  const y = (value) => TOP + (HEIGHT - TOP - BOTTOM) * (1 - value / most);
  const rules = [0, most / 2, most].flatMap((value) => {
    const label = value.toLocaleString("en", { style: isShare ? "percent" : "decimal" });
    return [
      drawn("line", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
      drawn("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, label),
    ];
  });
  const ends = [first, last].map((time, end) =>
    drawn(
      "text",
      { x: end ? WIDTH : LEFT, y: HEIGHT - 4, "text-anchor": end ? "end" : "start" },
      new Date(time).toLocaleTimeString(),
    ),
  );
  const lines = series.map((values, number) => {
    const points = values.flatMap((value, at) => (Number.isFinite(value) ? [x(times[at]), y(value)] : []));
    return drawn("polyline", { points: points.join(" "), stroke: HUES[number] });
  });
  return drawn("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img" }, ...rules, ...ends, ...lines.reverse());
}

export async function charts() {
  const names = CHARTS.flatMap(({ figures }) => figures);
  const columns = CHARTS.flatMap(({ figures, isShare }) =>
    figures.map((name) => (isShare ? name : `${name} * 1000 / nullif(elapsed_ms, 0)`)),
  );
  const windows = await texts(`SELECT to_unixtime(started_at) * 1000 + extract(millisecond FROM started_at) % 1000,
    ${columns.join(", ")} FROM system.scheduler ORDER BY started_at`);
  if (windows.length === 0) {
    return [
      element("p", "", "No statement has had a deadline yet. A session gives them one with SET deadline = '50 ms'."),
    ];
  }
  /** @param {number} place */
  const column = (place) => windows.map((row) => Number.parseFloat(row[place]));
  const figures = CHARTS.map(({ title, figures, isShare }) => {
    const legend = figures.map((name, number) => {
      const entry = element("span", "legend", `● ${name}`);
      entry.style.color = HUES[number];
      return entry;
    });
    const series = figures.map((name) => column(names.indexOf(name) + 1));
    return element("article", "", element("h3", "", title), ...legend, plot(column(0), series, isShare));
  });
  return [element("p", "", "Statements with a deadline, from system.scheduler."), ...figures];
}
