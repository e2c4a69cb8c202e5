// The overview: polls the figures while it is visible.

import { callApi, describeError } from "../api.js";
import { setPageAlert } from "../components/page_alert.js";
import {
  createElement,
  createMessage,
  getElement,
  isVisible,
  patchChildren,
  setText,
} from "../dom.js";
import { formatTime } from "../format.js";
import { createCharts } from "../overview/charts.js";
import { createMatrix, describeMatrix } from "../overview/matrix.js";
import { createTables } from "../overview/tables.js";
import { createShadowComparison, createTiles } from "../overview/tiles.js";

const POLL_INTERVAL_MS = 2000;
const PERIOD_NAMES = {
  hour: "Last hour",
  day: "Last 24 hours",
  week: "Last 7 days",
  month: "Last 30 days",
  all: "Since the start",
};

let overview, tables;
let period = null;
let isLoading = false;

export function createOverviewView(session) {
  tables = createTables(() => overview, session.is_owner);
  getElement("period").onchange = ({ target }) => {
    period = target.value;
    refresh();
  };
  setInterval(() => {
    const hasSelection = !getSelection().isCollapsed;
    if (!isVisible(getElement("overview"))) setPageAlert("overview", null);
    else if (!isLoading && !hasSelection) refresh();
  }, POLL_INTERVAL_MS);
  return refresh;
}

async function refresh() {
  const requestedPeriod = period;
  isLoading = true;
  if (!overview)
    setText(getElement("overview-time"), "Computing the figures. They will appear here.");
  try {
    const response = await callApi("overview", { period });
    setPageAlert("overview", null);
    if (requestedPeriod === period) render((overview = response));
  } catch (error) {
    const isReported = error.reason !== "pending" && error.status !== 401;
    setPageAlert("overview", isReported && describeError(error, "This page retries by itself."));
  } finally {
    isLoading = false;
  }
}

function render({
  time,
  status,
  periods,
  period: shownPeriod,
  report,
  next_step: nextStep,
  recent_start: recentStart,
}) {
  setText(
    getElement("overview-time"),
    `As of ${formatTime(time, { dateStyle: "medium", timeStyle: "medium" })}`,
  );
  getElement("next-step").hidden = !nextStep;
  setText(getElement("next-step-title"), nextStep?.title ?? "");
  patchChildren(getElement("next-step-detail"), createMessage(nextStep?.detail ?? ""));
  getElement("figures").hidden = false;
  patchChildren(getElement("tiles"), createTiles(status, formatTime(recentStart)));
  getElement("shadow").hidden = !status.shadow;
  patchChildren(getElement("shadow"), status.shadow ? createShadowComparison(status.shadow) : []);
  const options = periods.map((value) => createElement("option", { value }, PERIOD_NAMES[value]));
  patchChildren(getElement("period"), options);
  if (getElement("period").value !== shownPeriod) getElement("period").value = shownPeriod;
  patchChildren(getElement("charts"), createCharts(report.series));
  setText(getElement("matrix-detail"), describeMatrix(report));
  getElement("matrix").hidden = report.answered_audit_count === 0;
  patchChildren(getElement("matrix"), [createMatrix(report.matrix)]);
  for (const table of tables) table.refresh();
}
