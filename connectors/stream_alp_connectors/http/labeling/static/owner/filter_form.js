// The conditions by which stored labels are searched.

import { callApi } from "../api.js";
import { createElement, debounce, patchChildren } from "../dom.js";

const toSeconds = (localTime) => (localTime ? new Date(localTime).getTime() / 1000 : null);

export class FilterForm {
  #teachers;

  constructor(id, isExpanded, onChange) {
    const createField = (label, name, properties = {}, tag = "input") =>
      createElement("label", {}, label, createElement(tag, { name, ...properties }));
    const text = { type: "search", autocomplete: "off", maxLength: 500, dir: "auto" };
    const time = { type: "datetime-local", max: "9999-12-31T23:59" };
    this.#teachers = createElement("datalist", { id: `${id}-teachers` });
    const onsubmit = (event) => {
      event.preventDefault();
      onChange();
    };
    const scheduleChange = debounce(onChange);
    this.element = createElement(
      "form",
      {
        className: "panel filters",
        role: "search",
        oninput: scheduleChange,
        onreset: scheduleChange,
        onsubmit,
      },
      createField("Text, features or id", "text", { ...text, placeholder: 'Words, or a "phrase"' }),
      createElement(
        "details",
        { open: isExpanded },
        createElement("summary", {}, "Filters"),
        createElement(
          "div",
          {},
          createField("Task", "task", { ...text, placeholder: "Part of a name" }),
          createField("Class", "label", {}, "select"),
          createField("Teacher", "teacher", { ...text, list: this.#teachers.id }),
          createField("Labelled from", "since", time),
          createField("Labelled before", "until", time),
          createElement("button", { type: "reset" }, "Clear"),
        ),
      ),
      this.#teachers,
    );
    this.#setClasses([]);
  }

  get conditions() {
    const values = Object.fromEntries(new FormData(this.element));
    return { ...values, since: toSeconds(values.since), until: toSeconds(values.until) };
  }

  /** Replaces every condition by this one. */
  setCondition(name, value) {
    this.element.reset();
    if (name === "label") this.#setClasses([value]);
    this.element.elements[name].value = value;
    this.element.querySelector("details").open = true;
  }

  async loadOptions() {
    const { classes, teachers } = await callApi("owner/filters");
    this.#setClasses(classes);
    patchChildren(
      this.#teachers,
      teachers.map((value) => createElement("option", { value })),
    );
  }

  #setClasses(names) {
    const select = this.element.elements.label;
    const selected = select.value;
    const options = ["", ...names].map((value) =>
      createElement("option", { value }, value || "Any"),
    );
    patchChildren(select, options);
    select.value = names.includes(selected) ? selected : "";
  }
}
