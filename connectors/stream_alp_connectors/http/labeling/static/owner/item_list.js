// A filtered, paged list of stored items. It changes only when the owner asks.

import { callApi, createLatestCaller, describeError } from "../api.js";
import { Pager } from "../components/pager.js";
import { createElement, createMessage, patchChildren } from "../dom.js";
import { FilterForm } from "./filter_form.js";
import { ItemCard } from "./item_card.js";

export class ItemList {
  #options;
  #fetchPage;
  #loadedJson;
  #pager = new Pager(() => this.load().then(() => this.#scrollToTop()));
  #message = createElement("p", { role: "status", className: "list-message" });
  #list = createElement("ol", { className: "stack" });

  /** `staysListed(item, conditions)` says whether a corrected item is still in the results. */
  constructor(section, options) {
    this.#options = options;
    this.#fetchPage = createLatestCaller(options.path);
    this.filters = new FilterForm(section.id, options.showsFilters, () => this.restart());
    section.append(this.filters.element, this.#message, this.#list, this.#pager.element);
    this.#pager.element.hidden = true;
  }

  get isEmpty() {
    return this.#list.children.length === 0;
  }

  /** Call when the view is shown. */
  show() {
    // A failure of `load` reports the same error.
    this.filters.loadOptions().catch(() => {});
    return this.load();
  }

  restart() {
    this.#pager.offset = 0;
    return this.load();
  }

  async load() {
    const { conditions } = this.filters;
    this.#list.ariaBusy = true;
    if (this.isEmpty) this.#setMessage("Searching…");
    try {
      const page = await this.#fetchPage({ conditions, offset: this.#pager.offset });
      if (!this.#pager.update(page.total_count, page.page_size)) return this.load();
      this.#loadedJson = JSON.stringify(page);
      this.#list.replaceChildren(...page.items.map((item) => this.#createCard(item, conditions)));
      const isFiltered = Object.values(conditions).some(Boolean);
      const advice = isFiltered
        ? "Nothing matches. Clear a filter, or use fewer words."
        : this.#options.getEmptyMessage();
      this.#setMessage(this.isEmpty ? advice : "");
    } catch (error) {
      this.#list.replaceChildren();
      const retry = createElement("button", { onclick: () => this.show() }, "Try again");
      patchChildren(this.#message, [
        createElement("span", { className: "error" }, describeError(error, "")),
        retry,
      ]);
    }
    this.#list.ariaBusy = false;
    this.#pager.element.hidden = this.isEmpty;
  }

  /** Returns whether `load` would show something else. */
  async checkIsOutdated() {
    const query = { conditions: this.filters.conditions, offset: this.#pager.offset };
    return JSON.stringify(await callApi(this.#options.path, query)) !== this.#loadedJson;
  }

  #createCard(item, conditions) {
    let wasListed = true;
    const onChange = (changed) => {
      const isListed = changed !== null && this.#options.staysListed(changed, conditions);
      this.#pager.removedCount += wasListed - isListed;
      wasListed = isListed;
    };
    return new ItemCard(item, onChange).element;
  }

  #setMessage(text) {
    patchChildren(this.#message, text ? createMessage(text) : []);
  }

  #scrollToTop() {
    this.#list.firstChild?.focus({ preventScroll: true });
    this.#list.scrollIntoView();
  }
}
