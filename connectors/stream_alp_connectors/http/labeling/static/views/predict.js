// The owner's form that predicts and explains a typed event.

import { callApi, createLatestCaller, describeError } from "../api.js";
import { createTable } from "../components/table.js";
import {
  createElement,
  createMuted,
  createName,
  debounce,
  getElement,
  patchChildren,
} from "../dom.js";
import { formatPercent, formatSigned } from "../format.js";

const RETRY_INTERVAL_MS = 700;
const NAMES_BY_KIND = { other: "(all else in the event)", baseline: "(an empty event)" };
const LOADING =
  "The model is loading, which takes longer with more labels. You can type meanwhile.";

const fetchPrediction = createLatestCaller("owner/predict");
const form = getElement("predict-form");
let retryTimer;

export function createPredictView() {
  form.oninput = debounce(refresh);
  form.onsubmit = (event) => {
    event.preventDefault();
    refresh();
  };
  return refresh;
}

async function refresh() {
  const event = Object.fromEntries(new FormData(form));
  const isCurrent = () =>
    Object.entries(event).every(([name, value]) => form.elements[name].value === value);
  const show = (status, className, children = [], shouldRetry = false) => {
    if (!isCurrent()) return;
    patchChildren(getElement("predict-status"), [createElement("span", { className }, status)]);
    patchChildren(getElement("prediction"), children);
    clearTimeout(retryTimer);
    if (shouldRetry && form.checkVisibility()) retryTimer = setTimeout(refresh, RETRY_INTERVAL_MS);
  };
  try {
    if (!event.text.trim() && !event.features.trim()) {
      const { is_ready: isReady } = await callApi("owner/load-models");
      return show(
        isReady ? "Type a message to see its prediction." : LOADING,
        "muted",
        [],
        !isReady,
      );
    }
    const response = await fetchPrediction(event);
    show(describePrediction(response), "verdict", createDetails(response), response.is_outdated);
  } catch (error) {
    if (error.reason === "pending") show(LOADING, "muted", [], true);
    else show(describeError(error, "Press Predict to try again."), "error");
  }
}

function describePrediction({ prediction: { label, probability, abstain } }) {
  const name = createName(label, "chip");
  return abstain
    ? ["Abstains, and answers ", name]
    : [name, ` with probability ${formatPercent(probability)}`];
}

/** `from` and `to` are fractions of the track's width. */
function createBar(from, to, className) {
  const style = { left: `${100 * Math.min(from, to)}%`, width: `${100 * Math.abs(to - from)}%` };
  return createElement("span", { className: "track" }, createElement("i", { className, style }));
}

function createDetails({ prediction, explanation, is_outdated: isOutdated }) {
  const { label, alternative, margin, contributions } = explanation;
  const probabilities = Object.entries(prediction.probabilities ?? {}).sort((a, b) => b[1] - a[1]);
  const maxValue = Math.max(...contributions.map((x) => Math.abs(x.value))) || 1;
  const formatLogOdds = (value) => formatSigned(value, 2);
  return [
    isOutdated && createMuted("The model is still learning the latest labels."),
    prediction.source === "label" &&
      createMuted("A stored correction of this content overrides the model."),
    prediction.abstain && createMuted("The model has too few labels, or is not sure enough."),
    createTable(
      probabilities,
      {
        Class: ([name]) => createName(name),
        Probability: ([, x]) => [createBar(0, x, "series-0"), formatPercent(x)],
      },
      "bars",
    ),
    createElement("h2", {}, "Why ", createName(label), " and not ", createName(alternative)),
    createMuted(
      `Effects are in log-odds, and add up to ${formatLogOdds(margin)}. A positive one favours `,
      createName(label),
      ". Each splits into what this task's own labels taught, and what other tasks' did.",
    ),
    createTable(
      contributions,
      {
        "Word or feature": (x) => NAMES_BY_KIND[x.kind] ?? createName(x.name),
        Effect: ({ value }) => [
          createBar(0.5, 0.5 + value / maxValue / 2, value < 0 ? "series-1" : "series-0"),
          formatLogOdds(value),
        ],
        "This task": (x) => formatLogOdds(x.from_task),
        "Other tasks": (x) => formatLogOdds(x.from_peers),
      },
      "bars",
    ),
  ];
}
