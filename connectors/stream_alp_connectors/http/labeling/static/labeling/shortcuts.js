// Converts keys to the labeling view's actions.

export const CLASS_KEYS = [..."1234567890"];
// A shortcut letter this soon after another letter is part of a word.
const TYPING_PAUSE_MS = 1000;
const MOVES = { arrowleft: 1, arrowright: -1, end: -Infinity };
const SCROLLS = { pagedown: 1, pageup: -1, " ": 1 };

let lastLetterTime = -Infinity;

/** Falls back to the physical key if the layout has no Latin letter or digit on it. */
function getKey({ code, key }) {
  const physical = code?.match(/^(?:Digit|Key)(.)$/);
  return (physical && !/^[a-z0-9]$/i.test(key) ? physical[1] : (key ?? "")).toLowerCase();
}

/** Returns the function to run for `event`, or null. `query` is null if there is no class finder. */
export function findAction(event, query, actions) {
  const { altKey, shiftKey, repeat, target } = event;
  const key = getKey(event);
  // Auto-repeat would answer requests that nobody has read.
  const once = (action) => (repeat ? () => {} : action);
  if (event.isComposing) return null;
  if (event.ctrlKey || event.metaKey) {
    return key === "z" && !query && !altKey ? () => actions.move(shiftKey ? -1 : 1) : null;
  }
  if (altKey) return key === "s" ? once(actions.skip) : null;
  if (key === " " && (query || target.closest("button"))) return null;
  if (key in SCROLLS && target.id !== "notes") {
    return () => actions.scroll(shiftKey ? -1 : SCROLLS[key]);
  }
  if (key in MOVES && !query) return () => actions.move(MOVES[key]);
  if (query !== null) return null;
  if (CLASS_KEYS.includes(key)) return once(() => actions.choose(CLASS_KEYS.indexOf(key)));
  const isTyping = event.timeStamp - lastLetterTime < TYPING_PAUSE_MS;
  if (!isTyping && key === "s") return once(actions.skip);
  if (!isTyping && (key === "u" || key === "backspace")) return () => actions.move(1);
  if (/^[a-z]$/.test(key)) lastLetterTime = event.timeStamp;
  return null;
}
