// Messages about the whole page. They overlay it, so that nothing moves.

import { getElement, setText } from "../dom.js";

const messagesBySource = new Map();

/** Displays one message for each `source`. A falsy `message` clears it. */
export function setPageAlert(source, message) {
  if (message) messagesBySource.set(source, message);
  else messagesBySource.delete(source);
  getElement("page-alert").hidden = messagesBySource.size === 0;
  setText(getElement("page-alert-text"), [...new Set(messagesBySource.values())].join("\n"));
}

getElement("page-alert-dismiss").onclick = () => {
  messagesBySource.clear();
  setPageAlert();
};
