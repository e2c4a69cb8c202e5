// Paging buttons, with the range and the total.

import { createElement, setEnabled, setText } from "../dom.js";
import { formatCount } from "../format.js";

export class Pager {
  offset = 0;
  /** The rows of this page that have since left the results, and so shift the later ones. */
  removedCount = 0;

  #totalCount = 0;
  #pageSize = 1;
  #range = createElement("span", { role: "status" });
  #buttons;

  constructor(onChange) {
    const createButton = (name, symbol, getOffset) => {
      const onclick = () => {
        if (button.ariaDisabled) return;
        this.offset = Math.max(getOffset(), 0);
        this.removedCount = 0;
        onChange();
      };
      const label = `${name} page`;
      const properties = { type: "button", ariaLabel: label, title: label, "data-repeatable": "" };
      const button = createElement("button", { ...properties, onclick }, symbol);
      return button;
    };
    this.#buttons = [
      createButton("First", "«", () => 0),
      createButton("Previous", "‹", () => this.offset - this.#pageSize),
      createButton("Next", "›", () => this.offset + this.#pageSize - this.removedCount),
      createButton("Last", "»", () => this.#getLastOffset()),
    ];
    this.element = createElement("p", { className: "pager" }, this.#range, this.#buttons);
  }

  /** Returns false if `offset` was past the end. It is then that of the last page. */
  update(totalCount, pageSize) {
    [this.#totalCount, this.#pageSize, this.removedCount] = [totalCount, pageSize, 0];
    if (this.offset > 0 && this.offset >= totalCount) {
      this.offset = Math.max(this.#getLastOffset(), 0);
      return false;
    }
    const end = Math.min(this.offset + pageSize, totalCount);
    const range = `${formatCount(this.offset + 1)} to ${formatCount(end)} of ${formatCount(totalCount)}`;
    setText(this.#range, totalCount > 0 ? range : "0 results");
    this.#buttons.forEach((x, index) =>
      setEnabled(x, index < 2 ? this.offset > 0 : end < totalCount),
    );
    return true;
  }

  #getLastOffset() {
    return (Math.ceil(this.#totalCount / this.#pageSize) - 1) * this.#pageSize;
  }
}
