// Turns rows, and the outlines of countries, into what the map draws.

/**
 * @import {Column, Geometry, Row} from "./api.js"
 * @typedef {number[]} Point
 * @typedef {{points: Point[], lines: Point[][], areas: Point[][][], box: number[], describe: () => string}} Shape
 */

const MOST_CHARACTERS = 80;

/** @param {Column[]} columns */
function placesOfCoordinates(columns) {
  const patterns = [/^(lon|lng|long|longitude)$/i, /^(lat|latitude)$/i];
  return patterns.map((pattern) => columns.findIndex(({ name, numeric }) => numeric && pattern.test(name)));
}

/**
 * Whether the rows are known to be in degrees.
 * @param {Column[]} columns
 */
export function isOnEarth(columns) {
  const spatial = columns.find(({ srid }) => srid !== null);
  return spatial ? spatial.srid === 4326 : !placesOfCoordinates(columns).includes(-1);
}

/**
 * @param {Column[]} columns
 * @param {(string | null)[]} cells
 */
export function namedCells(columns, cells) {
  return cells.map((cell, place) => `${columns[place].name}: ${(cell ?? "NULL").slice(0, MOST_CHARACTERS)}`);
}

/**
 * What gives a row's shape: its geometries, or with none, its columns `lon` and `lat`.
 * @param {Column[]} columns
 * @returns {(row: Row) => Shape}
 */
export function shaper(columns) {
  const places = columns.some(({ srid }) => srid !== null) ? [-1] : placesOfCoordinates(columns);
  return ({ cells, shapes }) => {
    const coordinates = places.map((place) => Number(cells[place] ?? Number.NaN));
    const geometries = coordinates.every(Number.isFinite) ? [{ type: "Point", coordinates }] : shapes;
    return shapeOf(geometries, () => namedCells(columns, cells).join("\n"));
  };
}

/**
 * @param {Geometry[]} geometries
 * @param {() => string} describe
 */
function shapeOf(geometries, describe) {
  /** @type {Shape} */
  const shape = { points: [], lines: [], areas: [], box: [Infinity, Infinity, -Infinity, -Infinity], describe };
  /** @param {Geometry} geometry */
  const add = ({ type, coordinates, geometries: members }) => {
    if (members) return members.forEach(add);
    /** @type {unknown[]} */
    const kind = type.endsWith("Point") ? shape.points : type.endsWith("Polygon") ? shape.areas : shape.lines;
    for (const part of type.startsWith("Multi") ? coordinates : [coordinates]) {
      if (part.length > 0) kind.push(part);
    }
  };
  geometries.forEach(add);
  for (const [x, y] of [shape.points, shape.lines.flat(), shape.areas.flat(2)].flat()) {
    shape.box = joined(shape.box, [x, y, x, y]);
  }
  return shape;
}

/**
 * @param {number[]} a
 * @param {number[]} b
 */
export function joined(a, b) {
  return [Math.min(a[0], b[0]), Math.min(a[1], b[1]), Math.max(a[2], b[2]), Math.max(a[3], b[3])];
}

/** The file is TopoJSON: each border is stored once, as steps on a grid. */
export async function countries() {
  /** @type {{arcs: Point[][], transform: {scale: Point, translate: Point}}} */
  const { arcs, transform } = await (await fetch("world/countries-110m.json")).json();
  /** @type {Point[][]} */
  const coordinates = [];
  for (const steps of arcs) {
    let at = [0, 0];
    let last = Number.NaN;
    for (const step of steps) {
      at = [at[0] + step[0], at[1] + step[1]];
      const point = at.map((value, axis) => value * transform.scale[axis] + transform.translate[axis]);
      // A border that crosses the date line starts again on the other side.
      if (!(Math.abs(point[0] - last) < 180)) coordinates.push([]);
      coordinates.at(-1)?.push(point);
      last = point[0];
    }
  }
  return shapeOf([{ type: "MultiLineString", coordinates }], () => "");
}
