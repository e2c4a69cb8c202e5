// Makes a double click, a double tap or a held Enter key act once, on every button and option.

const DOUBLE_CLICK_MS = 500;
const DOUBLE_CLICK_PIXELS = 24;
const CONTROLS = ":is(button, [role=option]):not([data-repeatable])";

let previous = { control: null, time: -Infinity };

function filterClick(event) {
  const control = event.target.closest(CONTROLS);
  if (!control) return;
  const { timeStamp: time, clientX: x, clientY: y, detail: clickCount } = event;
  // The first click may have put another control under the pointer. Taps may have no click count.
  const isNear = clickCount > 0 && Math.hypot(x - previous.x, y - previous.y) < DOUBLE_CLICK_PIXELS;
  const isSoon = time - previous.time < DOUBLE_CLICK_MS;
  if (clickCount > 1 || (isSoon && (isNear || control === previous.control))) {
    event.preventDefault();
    event.stopPropagation();
  }
  previous = { control, time, x, y };
}

function filterKey(event) {
  if (event.repeat && event.key === "Enter" && event.target.closest(CONTROLS))
    event.preventDefault();
}

export function suppressRepeatedGestures() {
  addEventListener("click", filterClick, true);
  addEventListener("keydown", filterKey, true);
}
