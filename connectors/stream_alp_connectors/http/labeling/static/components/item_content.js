// An event's text and features.

import { createDefinitions, createElement } from "../dom.js";

// The layout of the largest events takes a second, so the remainder is rendered on a click.
const MAX_INITIAL_CHARACTERS = 20_000;
const MAX_INITIAL_FEATURES = 200;
const MAX_LARGE_FONT_CHARACTERS = 280;

export function renderItemContent(container, item, isWhole = false) {
  // Blank lines could push every word out of view.
  const text = (item.text ?? "").trim().replace(/\n\s*\n/g, "\n\n");
  const visibleText = isWhole ? text : text.slice(0, MAX_INITIAL_CHARACTERS);
  const features = isWhole ? item.features : item.features.slice(0, MAX_INITIAL_FEATURES);
  const className = text.length > MAX_LARGE_FONT_CHARACTERS ? "item-text" : "item-text short";
  const children = [];
  if (text) children.push(createElement("p", { className, dir: "auto" }, visibleText));
  if (features.length > 0) {
    children.push(createElement("dl", { className: "features" }, createDefinitions(features)));
  }
  if (children.length === 0)
    children.push(createElement("p", { className: "muted" }, "(Blank text)"));
  if (visibleText.length < text.length || features.length < item.features.length) {
    children.push(createShowMoreButton(() => renderItemContent(container, item, true)));
  }
  container.replaceChildren(...children);
}

export const createShowMoreButton = (onclick) =>
  createElement("button", { className: "text-button show-more", onclick }, "Show the rest");
