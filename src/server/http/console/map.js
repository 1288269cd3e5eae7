// A canvas with pan and zoom, which shows the last result and a live query.

import { byId, HUES } from "./dom.js";
import { countries, joined } from "./shapes.js";

/** @import {Point, Shape} from "./shapes.js" */

const [RESULT_HUE, LIVE_HUE] = HUES;
/** Closer than this, in pixels a degree, the outlines would be miles off. */
const CLOSEST_OUTLINES = 150;
const REACH_PIXELS = 7;

const canvas = byId("map", HTMLCanvasElement);
const outlines = byId("outlines", HTMLInputElement);
const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
/** `squeeze` is the width of a unit of x against one of y. */
const view = { x: 0, y: 15, scale: 1.6, squeeze: 1 };
/** @type {Record<"result" | "live" | "world", () => Iterable<Shape>>} */
const layers = { result: () => [], live: () => [], world: () => [] };
let isDrawPending = false;

/**
 * @param {"result" | "live" | "world"} layer
 * @param {() => Iterable<Shape>} shapes
 */
export function show(layer, shapes) {
  layers[layer] = shapes;
  redraw();
}

/**
 * Moves the view to a layer's shapes, if it has any.
 * @param {("result" | "live")[]} fitted
 * @param {boolean} [isOnEarth]
 */
export function fit(fitted, isOnEarth = outlines.checked) {
  const boxes = fitted.flatMap((layer) => Array.from(layers[layer](), (shape) => shape.box));
  const [west, south, east, north] = boxes.reduce(joined, [Infinity, Infinity, -Infinity, -Infinity]);
  if (!Number.isFinite(east - west + north - south)) return false;
  outlines.checked = isOnEarth;
  [view.x, view.y] = [(west + east) / 2, (south + north) / 2];
  view.squeeze = isOnEarth ? Math.max(Math.cos((view.y * Math.PI) / 180), 0.2) : 1;
  const scale = Math.min(canvas.clientWidth / ((east - west) * view.squeeze), canvas.clientHeight / (north - south));
  view.scale = Number.isFinite(scale) && scale > 0 ? scale * 0.88 : 20;
  redraw();
  return true;
}

export function redraw() {
  if (!isDrawPending) requestAnimationFrame(draw);
  isDrawPending = true;
}

/**
 * @param {number} left
 * @param {number} top
 */
function placeAt(left, top) {
  const x = view.x + (left - canvas.clientWidth / 2) / (view.scale * view.squeeze);
  return [x, view.y - (top - canvas.clientHeight / 2) / view.scale];
}

function draw() {
  isDrawPending = false;
  [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, canvas.clientHeight * devicePixelRatio];
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.lineJoin = "round";
  const hasOutlines = outlines.checked && view.scale < CLOSEST_OUTLINES;
  byId("credit").hidden = !hasOutlines;
  if (hasOutlines) drawShapes(layers.world(), "#8a969b", 0.7);
  drawShapes(layers.result(), RESULT_HUE, 1);
  drawShapes(layers.live(), LIVE_HUE, 1.4);
}

/**
 * @param {Iterable<Shape>} shapes
 * @param {string} hue
 * @param {number} weight
 */
function drawShapes(shapes, hue, weight) {
  const [west, north] = placeAt(0, 0);
  const [east, south] = placeAt(canvas.clientWidth, canvas.clientHeight);
  /** @type {(point: Point) => [number, number]} */
  const pixel = ([x, y]) => [(x - west) * view.scale * view.squeeze, (north - y) * view.scale];
  /** @param {Point[][]} lines */
  const stroke = (lines) => {
    pen.beginPath();
    for (const line of lines.filter((points) => points.length > 0)) {
      pen.moveTo(...pixel(line[0]));
      for (const point of line) pen.lineTo(...pixel(point));
    }
    pen.stroke();
  };
  [pen.strokeStyle, pen.lineWidth] = [hue, weight];
  for (const { points, lines, areas, box } of shapes) {
    if (box[0] > east || box[2] < west || box[1] > north || box[3] < south) continue;
    if (lines.length > 0) stroke(lines);
    for (const rings of areas) {
      stroke(rings);
      pen.fillStyle = `${hue}1c`;
      pen.fill("evenodd");
    }
    for (const point of points) {
      pen.beginPath();
      pen.arc(...pixel(point), 2.6 * weight, 0, 2 * Math.PI);
      pen.fillStyle = `${hue}d0`;
      pen.fill();
    }
  }
}

/**
 * @param {number} factor
 * @param {number} left The pixel that stays where it is.
 * @param {number} top
 */
function zoom(factor, left = canvas.clientWidth / 2, top = canvas.clientHeight / 2) {
  const before = placeAt(left, top);
  view.scale *= factor;
  const after = placeAt(left, top);
  view.x += before[0] - after[0];
  view.y += before[1] - after[1];
  redraw();
}

/**
 * Describes the smallest shape whose box is under the pointer.
 * @param {PointerEvent} event
 */
function pick({ offsetX, offsetY }) {
  const [x, y] = placeAt(offsetX, offsetY);
  const reach = REACH_PIXELS / view.scale;
  /** @type {(shape: Shape) => number} */
  const size = ({ box }) => box[2] - box[0] + box[3] - box[1];
  const [found] = [...layers.live(), ...layers.result()]
    .filter(({ box }) => x > box[0] - reach && x < box[2] + reach && y > box[1] - reach && y < box[3] + reach)
    .sort((a, b) => size(a) - size(b));
  byId("picked").hidden = !found;
  byId("picked").textContent = found?.describe() ?? "";
  const decimals = Math.min(Math.max(Math.ceil(Math.log10(view.scale)), 0), 12);
  byId("pointer").textContent = `${x.toFixed(decimals)}, ${y.toFixed(decimals)}`;
}

canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
canvas.addEventListener("pointermove", (event) => {
  if (!canvas.hasPointerCapture(event.pointerId)) return pick(event);
  view.x -= event.movementX / (view.scale * view.squeeze);
  view.y += event.movementY / view.scale;
  redraw();
});
canvas.addEventListener("pointerleave", () => {
  byId("picked").hidden = true;
});
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoom(Math.exp(-event.deltaY / 400), event.offsetX, event.offsetY);
});
byId("zoom-in").addEventListener("click", () => zoom(2));
byId("zoom-out").addEventListener("click", () => zoom(0.5));
byId("fit").addEventListener("click", () => fit(["result", "live"]));
outlines.addEventListener("change", redraw);
new ResizeObserver(redraw).observe(canvas);
countries().then((world) => show("world", () => [world]));
