// API calls, and the teacher name or token that is sent with them.

import { readStored } from "./storage.js";

const TIMEOUT_MS = 30_000;

// Read once, so that signing in as someone else in another tab does not rename this one.
export const identity = { token: readStored("token") ?? "", teacher: readStored("teacher") };

/** POSTs `body`. Throws a displayable error, with any HTTP `status` and `reason`. */
export async function sendRequest(path, body, token, { timeoutMs = TIMEOUT_MS, keepalive } = {}) {
  const headers = { "Content-Type": "application/json" };
  if (token) headers.Authorization = `Bearer ${token.replace(/[^!-~]/g, "")}`;
  const request = { method: "POST", body: JSON.stringify(body), headers, keepalive };
  let response;
  try {
    response = await fetch(`api/${path}`, { ...request, signal: AbortSignal.timeout(timeoutMs) });
    if (response.ok) return await response.json();
  } catch {
    throw new Error("The server cannot be reached.");
  }
  const { status } = response;
  const fallback = { error: status === 413 ? "the request is too large" : `status ${status}` };
  const { error, reason } = await response.json().catch(() => fallback);
  const message = status < 500 ? error[0].toUpperCase() + error.slice(1) : `Server error: ${error}`;
  throw Object.assign(new Error(message.replace(/[.?]?$/, (end) => end || ".")), {
    status,
    reason,
  });
}

/** As `sendRequest` with the current identity. Its rejection dispatches an `unauthorized` event. */
export async function callApi(path, body = {}, options = {}) {
  const { token } = identity;
  try {
    return await sendRequest(path, body, token, options);
  } catch (error) {
    // The server has already waited for its index, so this needs no delay.
    if (error.reason === "indexing") return callApi(path, body, options);
    if (error.status === 401 && token === identity.token) {
      dispatchEvent(new CustomEvent("unauthorized", { detail: error }));
    }
    throw error;
  }
}

/** Returns the message of `error`, and what to do about it. */
export function describeError(error, retryAdvice = "Try again in a moment.") {
  if (error.reason === "owner") {
    return `${error.message} Sign in with one, or open the link that the server printed at its start.`;
  }
  return error.status < 500 ? error.message : `${error.message} ${retryAdvice}`;
}

/** Returns a function that calls `path`. A call that a later one has superseded never settles. */
export function createLatestCaller(path) {
  let latest;
  return (body) =>
    new Promise((resolve, reject) => {
      const call = (latest = callApi(path, body));
      call.then(
        (response) => call === latest && resolve(response),
        (error) => call === latest && reject(error),
      );
    });
}
