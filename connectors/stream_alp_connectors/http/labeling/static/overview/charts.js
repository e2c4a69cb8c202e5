// Accuracy, spend and class shares over time. Each chart is a row of columns, with a table.

import { createTable } from "../components/table.js";
import { createElement, createMuted, createName } from "../dom.js";
import {
  formatCount,
  formatDecimal,
  formatDuration,
  formatEstimate,
  formatPercent,
  formatTime,
} from "../format.js";

const toPercent = (fraction) => `${(100 * fraction).toFixed(2)}%`;
const formatWholePercent = (fraction) => `${Math.round(100 * fraction)}%`;
const createDiv = (className, ...children) => createElement("div", { className }, ...children);

/** `low` and `high` are fractions of the chart's height. */
const createMark = (className, low, high = low) =>
  createElement("i", {
    className,
    style: { bottom: toPercent(low), height: toPercent(high - low) },
  });

/** Returns an even number of one significant digit or so, so that the middle tick is round too. */
function roundUp(value) {
  const unit = 2 * 10 ** Math.max(Math.floor(Math.log10(value / 2)), 0);
  return Math.max(Math.ceil(value / unit) * unit, 2);
}

export function createCharts(series) {
  const hasPrices = series.buckets.some((x) => x.spend > 0);
  const charts = [
    describeAccuracy,
    describeRequests,
    describeShares,
    ...(hasPrices ? [describeSpend] : []),
  ];
  return charts.map((describe) =>
    createChart(series, describe(series, formatDuration(series.bucket_seconds))),
  );
}

function describeAccuracy({ buckets }, duration) {
  const lows = buckets.map((x) => x.accuracy?.low ?? 1);
  // A multiple of 20%, so that the middle tick is round.
  const minimum = Math.floor(5 * Math.min(0.8, ...lows)) / 5;
  const scale = (value) => (value - minimum) / (1 - minimum);
  return {
    title: "Accuracy",
    description: `The share of predictions that were right in each ${duration}, from random audits. A bar is its 95% interval.`,
    isEmpty: !buckets.some((x) => x.accuracy),
    ticks: [1, (1 + minimum) / 2, minimum].map(formatWholePercent),
    createMarks: ({ accuracy: x }) =>
      x
        ? [createMark("interval", scale(x.low), scale(x.high)), createMark("point", scale(x.value))]
        : [],
    columns: { "Accuracy (95% interval)": (x) => formatEstimate(x.accuracy) },
  };
}

function describeRequests({ buckets, request_limit: limit }, duration) {
  const maximum = roundUp(Math.max(...buckets.map((x) => x.request_count)));
  return {
    title: "Spend, in label requests",
    description: `The requests made in each ${duration}. The current budget allows ${formatCount(limit)} on average.`,
    ticks: [maximum, maximum / 2, 0].map(formatCount),
    createMarks: (x) => [createMark("series-0", 0, x.request_count / maximum)],
    columns: { Requests: (x) => formatCount(x.request_count) },
  };
}

function describeSpend({ buckets }, duration) {
  const maximum = roundUp(Math.max(...buckets.map((x) => x.spend)));
  return {
    title: "Spend, at teachers' prices",
    description: `The requests of each ${duration}, each at its teacher's current price, in the unit of those prices.`,
    ticks: [maximum, maximum / 2, 0].map(formatCount),
    createMarks: (x) => [createMark("series-0", 0, x.spend / maximum)],
    columns: { Spend: (x) => formatDecimal(x.spend) },
  };
}

function describeShares({ buckets, classes }, duration) {
  const hasOthers = buckets.some((x) => x.class_shares.at(-1) > 0);
  const names = hasOthers ? [...classes, "(all others)"] : classes;
  const createMarks = ({ class_shares: shares }) => {
    let top = 0;
    return shares.map((share, index) => createMark(`series-${index}`, top, (top += share)));
  };
  const formatShare = (index) => (x) =>
    x.class_shares.length > 0 ? formatPercent(x.class_shares[index]) : "no audits";
  return {
    title: "Class shares",
    description: `The share of events that were predicted as each class in each ${duration}, from random audits.`,
    isEmpty: classes.length === 0,
    ticks: ["100%", "50%", "0%"],
    createMarks,
    legend: names,
    columns: Object.fromEntries(
      names.map((name, index) => [`Share of ${name}`, formatShare(index)]),
    ),
  };
}

function createChart({ buckets, bucket_seconds: seconds }, chart) {
  const { title, description, isEmpty, ticks, createMarks, legend = [], columns } = chart;
  const date = seconds > 3600 ? { day: "numeric", month: "short" } : {};
  const time = seconds < 86_400 ? { hour: "2-digit", minute: "2-digit" } : {};
  const formatStart = ({ start }) => formatTime(start, { ...date, ...time });
  const createColumn = (bucket) => {
    const lines = Object.entries(columns).map(([name, format]) => `${name}: ${format(bucket)}`);
    const tooltip = [`From ${formatTime(bucket.start)}`, ...lines].join("\n");
    return createElement("div", { title: tooltip }, createMarks(bucket));
  };
  const createLabels = (texts) => texts.map((text) => createElement("span", {}, text));
  const plot = createElement(
    "div",
    {
      className: "chart",
      role: "img",
      ariaLabel: `${title} over time. The table below has the values.`,
    },
    createDiv("y-axis", createLabels(ticks)),
    createDiv(
      "plot",
      isEmpty ? createMuted("Too few audits in this period.") : buckets.map(createColumn),
    ),
    createDiv(
      "x-axis",
      createLabels([formatStart(buckets[0]), formatStart(buckets[buckets.length >> 1]), "now"]),
    ),
  );
  const createKey = (name, index) =>
    createElement("li", {}, createElement("i", { className: `series-${index}` }), createName(name));
  const table = createTable(buckets.toReversed(), { From: (x) => formatTime(x.start), ...columns });
  const region = {
    className: "scroll",
    tabIndex: 0,
    role: "region",
    ariaLabel: `${title}, as a table`,
  };
  return createDiv(
    "panel",
    createElement("h3", {}, title),
    createMuted(description),
    plot,
    createElement(
      "ul",
      { className: "legend", hidden: legend.length === 0 },
      legend.map(createKey),
    ),
    createElement(
      "details",
      {},
      createElement("summary", {}, "Values"),
      createElement("div", region, table),
    ),
  );
}
