// Each table's column groups as a picture.

import { texts } from "./api.js";
import { counted, element, HUES } from "./dom.js";

/** @param {string[][]} columns Each with its table, group, name and bytes. */
function bytesOf(columns) {
  return columns.reduce((sum, column) => sum + Number(column[3]), 0);
}

/** @param {number} bytes */
function size(bytes) {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), 4);
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["bytes", "kB", "MB", "GB", "TB"][power]}`;
}

/**
 * @param {HTMLElement} box
 * @param {number} bytes
 * @param {number} whole
 */
function widened(box, bytes, whole) {
  box.style.flexGrow = String(1 + (1000 * bytes) / Math.max(whole, 1));
  return box;
}

export async function pictures() {
  const all = await texts("SELECT table_name, group_id, column_name, bytes FROM system.layout");
  const tables = Array.from(
    Map.groupBy(all, ([table]) => table),
    ([table, columns]) => {
      const groups = Array.from(Map.groupBy(columns, ([, group]) => group).values(), (group, number) => {
        const bytes = bytesOf(group);
        const members = group.map((column) => {
          const member = widened(element("span", "column", column[2]), bytesOf([column]), bytes);
          member.title = size(bytesOf([column]));
          return member;
        });
        const box = element("div", "group", element("div", "", ...members), element("small", "faint", size(bytes)));
        box.style.setProperty("--hue", HUES[number % HUES.length]);
        return widened(box, bytes, bytesOf(columns));
      });
      const facts = element("span", "faint", ` ${counted(groups.length, "group")}, ${size(bytesOf(columns))}`);
      return element("article", "", element("h3", "", table, facts), element("div", "groups", ...groups));
    },
  );
  const about = "Columns that are read together are stored together. A box is a group, and is wider for more bytes.";
  return [element("p", "", tables.length > 0 ? about : "There are no tables yet."), ...tables];
}
