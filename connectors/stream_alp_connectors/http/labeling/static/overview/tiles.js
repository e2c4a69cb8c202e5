// The overview's headline figures, and the shadow comparison.

import { createDefinitions, createElement, createMessage, createMuted } from "../dom.js";
import {
  formatCount,
  formatDecimal,
  formatEstimate,
  formatInterval,
  formatPercent,
  formatQuantity,
  formatSigned,
} from "../format.js";

const METRIC_NAMES = {
  accuracy: "accuracy",
  balanced_accuracy: "balanced accuracy",
  expected_cost: "expected cost for each event",
};
const VERDICTS = {
  better: "The shadow is better. `stream-alp promote` makes it the serving model.",
  worse: "The shadow is worse. `stream-alp configure --drop-shadow` removes it.",
  undecided: "Undecided. More answered audits may tell the two apart.",
};

const createTile = (id, title, value, detail, warning = "") =>
  createElement(
    "div",
    { id, className: "panel" },
    createElement("h2", {}, title),
    createElement("p", { className: "metric" }, value),
    createMuted(detail),
    warning ? createElement("p", { className: "caution" }, warning) : null,
  );

const describeInterval = (estimate, format) =>
  estimate
    ? `95% interval ${formatInterval(estimate, format)}.`
    : "Too few audits are answered yet.";

const describeCoverage = ({ coverage, drawn, answered, waiting }) =>
  `Low coverage: answered audits stand for ${formatPercent(coverage)} of these events. ` +
  `${formatQuantity(drawn - answered, "audit is", "audits are")} unanswered, of which ${formatCount(waiting)} ` +
  "are new. The others may be right or wrong, and widen the interval.";

function createAccuracyTile(id, title, metrics, period) {
  const { accuracy, answered, low_coverage: hasLowCoverage } = metrics;
  // With low coverage the answered audits may be only the easy ones, so lead with the interval.
  const format = hasLowCoverage ? formatInterval : ({ value }) => formatPercent(value);
  const detail =
    `The share of predictions that were right, from ${formatQuantity(answered, "random audit")} ` +
    `${period}. ${describeInterval(accuracy)}`;
  return createTile(
    id,
    title,
    accuracy ? format(accuracy) : "–",
    detail,
    hasLowCoverage && describeCoverage(metrics),
  );
}

const createEstimateTile = (id, title, estimate, meaning, format = formatPercent) =>
  createTile(
    id,
    title,
    estimate ? format(estimate.value) : "–",
    `${meaning} ${describeInterval(estimate, format)}`,
  );

export function createTiles(status, recentStart) {
  const { recent, abstaining_groups: abstainingGroups } = status;
  const { expected_cost: cost, prediction_coverage: coverage } = recent;
  const abstention = `Until they have labels of two classes, these groups abstain: ${abstainingGroups.join(", ")}.`;
  return [
    createAccuracyTile("accuracy", "Recent accuracy", recent, `since ${recentStart}`),
    createEstimateTile(
      "balanced-accuracy",
      "Recent balanced accuracy",
      recent.balanced_accuracy,
      "The mean of every class's recall, so that rare classes count equally.",
    ),
    createAccuracyTile("total-accuracy", "Accuracy since the start", status.whole_run, "in all"),
    cost &&
      createEstimateTile(
        "cost",
        "Recent expected cost",
        cost,
        "The mean cost of one prediction, in the unit of the costs setting.",
        formatDecimal,
      ),
    coverage?.value < 1 &&
      createEstimateTile(
        "coverage",
        "Recent prediction coverage",
        coverage,
        "The share of predictions that did not abstain.",
      ),
    createTile(
      "spend",
      "Spend in the last 60 minutes",
      `${formatCount(status.requests_last_hour)} of ${formatCount(status.labels_per_hour)}`,
      `Label requests made, of the hourly budget. Of ${formatQuantity(status.requests, "request")} ` +
        `since the start, ${formatCount(status.open)} await an answer.`,
    ),
    createTile(
      "labels",
      "Labels",
      formatCount(status.learned),
      `Stored events whose label the models learn, in ${formatQuantity(status.tasks_with_labels, "task")}.`,
      abstainingGroups.length > 0 && abstention,
    ),
    createTile(
      "events",
      "Events",
      formatCount(status.events),
      "Events that have been given a prediction.",
    ),
  ];
}

export function createShadowComparison({
  changes,
  metric,
  audits,
  serving,
  shadow,
  difference,
  verdict,
}) {
  const isCost = metric === "expected_cost";
  const format = isCost ? formatDecimal : formatPercent;
  const formatDifference = (x) => (isCost ? formatSigned(x, 3) : formatSigned(100 * x, 1));
  const settings = Object.entries(changes).map(
    ([name, value]) => `${name} = ${JSON.stringify(value)}`,
  );
  const rows = [
    ["Serving model", formatEstimate(serving, format)],
    ["Shadow model", formatEstimate(shadow, format)],
    [
      `Shadow less serving${isCost ? "" : ", in points"}`,
      formatEstimate(difference, formatDifference),
    ],
    ["The shadow's settings", settings.join("\n") || "the same"],
  ];
  return [
    createElement("h2", {}, "Shadow comparison"),
    createElement("p", { className: "verdict" }, createMessage(VERDICTS[verdict])),
    createMuted(
      `The ${METRIC_NAMES[metric]} of both on the same ${formatQuantity(audits, "answered audit")}, ` +
        "with 95% intervals. The shadow learns the same labels, and serves nothing.",
    ),
    createElement("dl", {}, createDefinitions(rows)),
  ];
}
