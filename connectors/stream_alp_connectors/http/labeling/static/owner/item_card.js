// One stored item, with its votes and the buttons that correct or erase it.

import { callApi, describeError } from "../api.js";
import { createShowMoreButton, renderItemContent } from "../components/item_content.js";
import { createElement, createMuted, createName, patchChildren, setEnabled } from "../dom.js";
import { formatTime } from "../format.js";
import { chooseClass, confirmAndErase } from "./dialogs.js";

const createVote = ({ teacher, label, time, is_override: isOverride }) =>
  createElement(
    "li",
    {},
    createElement("bdi", {}, teacher ?? "(unnamed)"),
    label === null ? " skipped" : [" said ", createElement("b", {}, createName(label))],
    `, ${formatTime(time)}${isOverride ? " (overrides the others)" : ""}`,
  );

export class ItemCard {
  #item;
  #onChange;
  #isBusy = false;
  #content = createElement("div");
  #label = createElement("p", { className: "stored-label" });
  #votes = createElement("ul", { className: "votes", ariaLabel: "Votes" });
  #actions = createElement("p", { className: "actions" });
  #status = createElement("p", { className: "card-status", role: "status" });

  /** `onChange` gets the corrected item, or null after an erasure. */
  constructor(item, onChange) {
    [this.#item, this.#onChange] = [item, onChange];
    const { suggested_label: suggestion, label } = item;
    const createButton = (action, ...children) =>
      createElement("button", { onclick: () => this.#run(action) }, ...children);
    if (suggestion !== null) {
      this.#actions.append(
        createButton(() => this.#correct(suggestion), "Change to ", createName(suggestion)),
        createButton(() => this.#correct(label), "Keep ", createName(label)),
      );
    }
    this.#actions.append(
      createButton(async () => this.#correct(await chooseClass(item.item_id)), "Correct…"),
      createButton(() => this.#erase(), "Erase…"),
    );
    renderItemContent(this.#content, item);
    if (item.is_truncated)
      this.#content.append(createShowMoreButton(() => this.#run(() => this.#expand())));
    const origin = createMuted(
      "Task ",
      createName(item.task || "(none)"),
      " · id ",
      createName(item.event_id),
    );
    this.element = createElement(
      "li",
      { className: "panel item-card", tabIndex: -1 },
      createElement("div", {}, origin, this.#content, this.#votes),
      createElement("div", {}, this.#label, this.#actions, this.#status),
    );
    this.#renderLabel();
  }

  #renderLabel() {
    const { label, votes } = this.#item;
    patchChildren(
      this.#label,
      label === null ? ["No label until more votes arrive"] : ["Label ", createName(label, "chip")],
    );
    patchChildren(this.#votes, votes.map(createVote));
  }

  #setStatus(text, className = "") {
    Object.assign(this.#status, { textContent: text, className: `card-status ${className}` });
  }

  async #run(action) {
    if (this.#isBusy) return;
    this.#setBusy(true);
    try {
      await action();
    } catch (error) {
      this.#setStatus(describeError(error), "error");
    }
    this.#setBusy(false);
  }

  #setBusy(isBusy) {
    this.#isBusy = isBusy;
    for (const button of this.#actions.children) setEnabled(button, !isBusy);
  }

  async #expand() {
    const { item } = await callApi("owner/item", { item_id: this.#item.item_id });
    renderItemContent(this.#content, item);
    this.element.focus({ preventScroll: true });
  }

  async #correct(label) {
    if (!label) return;
    this.#setStatus("Saving…");
    const result = await callApi("owner/correct", { item_id: this.#item.item_id, label });
    this.#item = result.item;
    this.#renderLabel();
    const delay = `Saved. It becomes ${label} once a running worker reads it.`;
    this.#setStatus(result.is_applied ? "Saved" : delay, "saved");
    if (result.is_applied) this.#onChange(result.item);
  }

  async #erase() {
    const copies = await confirmAndErase(this.#item, () => this.#setStatus("Erasing…"));
    if (!copies) return;
    // The cards below must not move under the pointer.
    this.element.style.minHeight = `${this.element.offsetHeight}px`;
    const locations = [...copies, "input files, exports, backups and teachers' own tools"];
    const list = createElement(
      "ul",
      { className: "muted" },
      locations.map((x) => createElement("li", {}, x)),
    );
    this.element.replaceChildren(
      createElement("div", { role: "status" }, "Erased. Copies may remain in:", list),
    );
    this.element.focus({ preventScroll: true });
    this.#onChange(null);
  }
}
