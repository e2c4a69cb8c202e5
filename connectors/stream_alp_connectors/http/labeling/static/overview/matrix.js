// The confusion matrix.

import { createElement, createName } from "../dom.js";
import { formatCount, formatQuantity } from "../format.js";

// With more classes, a column's heading is the number of the class's row.
const MAX_NAMED_COLUMNS = 3;
const MAX_TINT_PERCENT = 45;

export function describeMatrix({ matrix, answered_audit_count: auditCount }) {
  if (auditCount === 0)
    return "No audit of this period is answered yet. Answer some on the Label page.";
  const isTruncated = matrix.counts.length > matrix.classes.length;
  return (
    "Each row is a true class, and shows what percentage of its events were predicted as each class, " +
    `from ${formatQuantity(auditCount, "audit")} in this period. Green cells are correct. ` +
    (isTruncated
      ? "It names the classes in the largest errors, and pools the others. The table below has all."
      : "")
  );
}

export function createMatrix({ classes, counts }) {
  const names = counts.map((_, index) => classes[index] ?? "(all others)");
  const isNumbered = names.length > MAX_NAMED_COLUMNS;
  const createCell = (count, total, rowIndex, columnIndex) => {
    // The last cell of "(all others)" holds both correct and wrong predictions.
    const diagonalColor = rowIndex < classes.length ? "--series-0" : "--series-5";
    const color = rowIndex === columnIndex ? diagonalColor : "--series-1";
    const tint = Math.round(MAX_TINT_PERCENT * Math.sqrt(count / total || 0));
    const style = { background: `color-mix(in srgb, var(${color}) ${tint}%, transparent)` };
    const text = count > 0 ? `${Math.round((100 * count) / total) || "<1"}%` : "·";
    return createElement("td", { style, title: `About ${formatQuantity(count, "event")}` }, text);
  };
  const createRow = (row, rowIndex) => {
    const total = row.reduce((sum, count) => sum + count, 0);
    return createElement(
      "tr",
      {},
      createElement(
        "th",
        { scope: "row" },
        isNumbered && `${rowIndex + 1}. `,
        createName(names[rowIndex]),
      ),
      row.map((count, index) => createCell(count, total, rowIndex, index)),
      createElement("td", {}, formatCount(total)),
    );
  };
  const headings = [
    "True ↓ Predicted →",
    ...names.map((name, index) => (isNumbered ? `${index + 1}` : createName(name))),
    "Events, estimated",
  ];
  return createElement(
    "table",
    { className: isNumbered ? "matrix numbered" : "matrix" },
    createElement(
      "thead",
      {},
      createElement(
        "tr",
        {},
        headings.map((x) => createElement("th", { scope: "col" }, x)),
      ),
    ),
    createElement("tbody", {}, counts.map(createRow)),
  );
}
