// A combobox that finds a class by part of its name or guidance.

import { createElement, createName, setText } from "../dom.js";
import { formatQuantity } from "../format.js";

const NO_RECENT_CLASSES = { names: [], slots: [] };

/** Ignores case and accents, and treats `_`, `-` and `/` as spaces. */
const normalize = (text) =>
  text
    .normalize("NFKD")
    .replace(/\p{M}/gu, "")
    .toLowerCase()
    .replace(/[\s_/-]+/g, " ")
    .trim();

/** Returns the sort key of `entry` for `query`, lowest first, or null if it does not match. */
function rankEntry(entry, query, recentNames) {
  const words = normalize(query).split(" ");
  if (!words.every((word) => entry.key.includes(word) || entry.guidance.includes(word)))
    return null;
  const recentIndex = recentNames.indexOf(entry.name);
  return [
    entry.name !== query,
    entry.key !== words.join(" "),
    !words.every((word) => entry.key.includes(word)),
    recentIndex < 0 ? recentNames.length : recentIndex,
    !words.every((word) => ` ${entry.key}`.includes(` ${word}`)),
    !entry.key.startsWith(words[0]),
    entry.key.length,
  ];
}

const compareRanks = (a, b) => a.rank.map((x, index) => x - b.rank[index]).find(Boolean) ?? 0;

export class ClassFinder {
  #entries = [];
  #options = [];
  #activeIndex = -1;
  #recent;
  #id;
  #status;
  #listbox;
  #recentGroup;
  #matchGroup;

  /** `onChoose` gets the class name. `recent` is a `RecentClasses`. */
  constructor(container, onChoose, recent = NO_RECENT_CLASSES) {
    const id = (this.#id = container.id);
    this.#recent = recent;
    this.input = createElement("input", {
      role: "combobox",
      ariaLabel: "Find a class",
      placeholder: "Type part of a class or its guidance",
      autocomplete: "off",
      autocapitalize: "off",
      spellcheck: false,
      "aria-autocomplete": "list",
      "aria-controls": `${id}-options`,
      oninput: () => this.#renderMatches(),
      onkeydown: (event) => this.#handleKey(event, onChoose),
    });
    this.#status = createElement("p", { className: "muted", role: "status" });
    this.#recentGroup = createElement("div", {
      role: "group",
      ariaLabel: "Recent",
      className: "recent",
    });
    this.#matchGroup = createElement("div", { role: "group", ariaLabel: "Classes" });
    this.#listbox = createElement(
      "div",
      {
        id: `${id}-options`,
        role: "listbox",
        ariaLabel: "Classes",
        tabIndex: -1,
        // Keeps the focus in the input.
        onmousedown: (event) => event.preventDefault(),
        onclick: ({ target }) => {
          const option = target.closest("[role=option]");
          if (option) onChoose(option.dataset.name);
        },
      },
      this.#recentGroup,
      this.#matchGroup,
    );
    container.classList.add("class-finder");
    container.append(this.input, this.#status, this.#listbox);
  }

  setClasses(classes) {
    this.#entries = classes.map(({ name, text }, index) => ({
      name,
      key: normalize(name),
      guidance: normalize(text),
      option: this.#createOption(`option-${index}`, name, text),
    }));
    this.#renderMatches();
  }

  /** Clears the query, and marks `currentName`. An unfiltered list keeps its scroll position. */
  reset(currentName) {
    for (const { name, option } of this.#entries)
      option.classList.toggle("current", name === currentName);
    if (!this.input.value) return this.#renderRecent();
    this.input.value = "";
    this.#renderMatches();
  }

  #createOption(idSuffix, name, guidance = "") {
    return createElement(
      "div",
      { id: `${this.#id}-${idSuffix}`, role: "option", title: guidance || name, "data-name": name },
      createName(name),
      guidance ? createElement("small", { dir: "auto" }, guidance) : null,
    );
  }

  #renderMatches() {
    const query = this.input.value.trim();
    let matches = this.#entries;
    if (query) {
      const ranked = matches.map((x) => ({ ...x, rank: rankEntry(x, query, this.#recent.names) }));
      matches = ranked.filter((x) => x.rank).sort(compareRanks);
    }
    this.#matchGroup.replaceChildren(...matches.map((x) => x.option));
    this.#listbox.scrollTop = 0;
    this.#listbox.classList.toggle("empty", matches.length === 0);
    this.input.ariaExpanded = matches.length > 0;
    const count = formatQuantity(matches.length, "class", "classes");
    const hint = query
      ? `${count}. Enter chooses the marked one.`
      : `${count}. Type, or use ↓ and ↑.`;
    setText(this.#status, matches.length > 0 ? hint : "No class matches. Try fewer letters.");
    this.#renderRecent();
  }

  #renderRecent() {
    const hasQuery = this.input.value.trim() !== "";
    const slots = (hasQuery ? [] : this.#recent.slots).map((name, index) =>
      this.#entries.some((entry) => entry.name === name)
        ? this.#createOption(`recent-${index}`, name)
        : createElement("span", { ariaHidden: true }, "Recent"),
    );
    this.#recentGroup.replaceChildren(...slots);
    this.#recentGroup.hidden = slots.length === 0;
    this.#setActiveIndex(-1);
    this.#options = [...this.#listbox.querySelectorAll("[role=option]")];
    // With no query nothing is marked, so that a second Enter chooses nothing.
    if (hasQuery) this.#setActiveIndex(0);
  }

  #setActiveIndex(index) {
    this.#options[this.#activeIndex]?.removeAttribute("aria-selected");
    const option = this.#options[(this.#activeIndex = index)];
    if (!option) return this.input.removeAttribute("aria-activedescendant");
    option.ariaSelected = true;
    this.input.setAttribute("aria-activedescendant", option.id);
    option.scrollIntoView({ block: "nearest" });
  }

  #handleKey(event, onChoose) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const active = this.#options[this.#activeIndex];
    if (event.isComposing || event.defaultPrevented) return;
    if (step) {
      this.#setActiveIndex(
        Math.min(Math.max(this.#activeIndex + step, 0), this.#options.length - 1),
      );
    } else if (event.key === "Enter") {
      if (active && !event.repeat) onChoose(active.dataset.name);
    } else if (event.key === "Escape" && this.input.value) {
      this.input.value = "";
      this.#renderMatches();
    } else {
      return;
    }
    event.preventDefault();
  }
}
