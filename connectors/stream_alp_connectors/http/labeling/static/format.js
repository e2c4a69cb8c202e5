// Formats numbers and times for display.

export const formatCount = (number) => Math.round(number).toLocaleString("en");
export const formatDecimal = (number) =>
  number.toLocaleString("en", number >= 100 ? {} : { maximumSignificantDigits: 3 });
export const formatPercent = (fraction) => `${(100 * fraction).toFixed(1)}%`;
export const formatSigned = (number, digits) =>
  `${number < 0 ? "−" : "+"}${Math.abs(number).toFixed(digits)}`;
export const formatQuantity = (count, singular, plural = `${singular}s`) =>
  `${formatCount(count)} ${Math.round(count) === 1 ? singular : plural}`;

export const formatInterval = ({ low, high }, format = formatPercent) =>
  `${format(low)} to ${format(high)}`;
export const formatEstimate = (estimate, format = formatPercent) =>
  estimate ? `${format(estimate.value)} (${formatInterval(estimate, format)})` : "too few audits";

const DATE_TIME = { dateStyle: "medium", timeStyle: "short" };

/** Formats Unix seconds in the browser's time zone. */
export const formatTime = (seconds, options = DATE_TIME) =>
  new Date(1000 * seconds).toLocaleString("en-GB", options);

/** Returns "hour" or "6 hours", to follow "each". */
export function formatDuration(seconds) {
  const units = { day: 86_400, hour: 3600, minute: 60 };
  const [unit, length] = Object.entries(units).find(([, x]) => seconds >= x);
  return seconds === length ? unit : formatQuantity(seconds / length, unit);
}
