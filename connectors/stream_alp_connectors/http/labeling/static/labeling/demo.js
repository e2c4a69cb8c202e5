// The demo's true accuracy.

import { callApi, describeError } from "../api.js";
import { getElement, isVisible, setText, sleep } from "../dom.js";
import { formatCount, formatPercent } from "../format.js";

const POLL_INTERVAL_MS = 400;

export async function runDemoPanel() {
  getElement("demo").hidden = false;
  for (;;) {
    try {
      if (isVisible(getElement("demo"))) render(await callApi("demo"));
    } catch (error) {
      setText(getElement("demo-detail"), describeError(error, "Start the demo again."));
    }
    await sleep(POLL_INTERVAL_MS);
  }
}

function render({ accuracy, balanced_accuracy: balancedAccuracy, events, measured, curve }) {
  setText(getElement("demo-accuracy"), formatPercent(accuracy));
  const [maxLabelCount] = curve.at(-1);
  setText(
    getElement("demo-detail"),
    "These messages are generated, so the truth is known. " +
      `The model has learned ${formatCount(maxLabelCount)} of your labels ` +
      `and is scored on the last ${formatCount(measured)} of ${formatCount(events)} messages ` +
      `(balanced accuracy ${formatPercent(balancedAccuracy)}).`,
  );
  const { width, height } = getElement("demo-chart").viewBox.baseVal;
  const minAccuracy = Math.min(0.5, ...curve.map(([, value]) => value));
  const x = (labelCount) => (width * labelCount) / Math.max(maxLabelCount, 20);
  const y = (value) => (height * (1 - value)) / (1 - minAccuracy);
  const points = curve.map(([labelCount, value]) => `${x(labelCount)},${y(value)}`).join(" ");
  getElement("demo-line").setAttribute("points", `${x(0)},${y(curve[0][1])} ${points}`);
  const areaPoints = `0,${height} ${points} ${x(maxLabelCount)},${height}`;
  getElement("demo-area").setAttribute("points", areaPoints);
}
