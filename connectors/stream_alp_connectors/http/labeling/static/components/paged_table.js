// A panel with a table, its search box and its paging.

import { describeError } from "../api.js";
import { createElement, createMuted, debounce, patchChildren } from "../dom.js";
import { Pager } from "./pager.js";
import { createTable } from "./table.js";

const LOCAL_PAGE_SIZE = 10;

/** Returns a `loadPage` for rows that the browser holds. */
export const createLocalLoader = (getRows, getName) => (text, offset) => {
  const part = text.trim().toLowerCase();
  const rows = getRows().filter((row) => String(getName(row)).toLowerCase().includes(part));
  const page = rows.slice(offset, offset + LOCAL_PAGE_SIZE);
  return { rows: page, total_count: rows.length, page_size: LOCAL_PAGE_SIZE };
};

export class PagedTable {
  #options;
  #input;
  #toolbar;
  #pager = new Pager(() => this.refresh());
  #body = createElement("div");

  /** `loadPage(text, offset)` gives `rows`, `total_count` and `page_size`. */
  constructor(container, options) {
    const { title, description, controls = [] } = (this.#options = options);
    const restart = () => {
      this.#pager.offset = 0;
      this.refresh();
    };
    const label = `Search ${title.toLowerCase()}`;
    this.#input = createElement("input", {
      type: "search",
      ariaLabel: label,
      placeholder: label,
      maxLength: 500,
    });
    const properties = { className: "toolbar", hidden: true, oninput: debounce(restart) };
    this.#toolbar = createElement("div", properties, this.#input, controls, this.#pager.element);
    container.append(
      createElement("h2", {}, title),
      createMuted(description),
      this.#toolbar,
      this.#body,
    );
  }

  async refresh() {
    const { loadPage, columns, emptyMessage } = this.#options;
    const text = this.#input.value;
    try {
      const page = await loadPage(text, this.#pager.offset);
      if (!this.#pager.update(page.total_count, page.page_size)) return this.refresh();
      this.#toolbar.hidden &&= page.total_count <= LOCAL_PAGE_SIZE;
      const empty = createElement(
        "p",
        {},
        text ? "No name contains that. Try fewer letters." : emptyMessage,
      );
      patchChildren(this.#body, [page.rows.length > 0 ? createTable(page.rows, columns) : empty]);
    } catch (error) {
      const message = describeError(error, "This page retries by itself.");
      patchChildren(this.#body, [createElement("p", { className: "error" }, message)]);
    }
  }
}
