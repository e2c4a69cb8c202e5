// A table that becomes a list of cards at phone width.

import { createElement } from "../dom.js";

/** `columns` maps each heading to the function that returns a row's cell. */
export function createTable(rows, columns, className = "cards") {
  const entries = Object.entries(columns);
  const createCell = (row, [heading, getCell], index) =>
    index === 0
      ? createElement("th", { scope: "row" }, getCell(row))
      : createElement("td", { "data-heading": heading }, getCell(row));
  const headings = entries.map(([heading]) => createElement("th", { scope: "col" }, heading));
  const createRow = (row) =>
    createElement(
      "tr",
      {},
      entries.map((x, i) => createCell(row, x, i)),
    );
  return createElement(
    "table",
    { className },
    createElement("thead", {}, createElement("tr", {}, headings)),
    createElement("tbody", {}, rows.map(createRow)),
  );
}
