// The classes of the displayed request: a button for each of a few, and otherwise a finder.

import { ClassFinder } from "../components/class_finder.js";
import {
  createDefinitions,
  createElement,
  createName,
  getElement,
  setEnabled,
  setText,
} from "../dom.js";
import { CLASS_KEYS } from "./shortcuts.js";

const MAX_LARGE_BUTTONS = 4;

export class ClassPanel {
  #classList = null;
  #finder;
  #onChoose;

  constructor(onChoose, recentClasses) {
    this.#onChoose = onChoose;
    this.#finder = new ClassFinder(getElement("class-finder"), onChoose, recentClasses);
  }

  /** The finder's text, or null if the classes have keys. */
  get query() {
    return getElement("class-finder").hidden ? null : this.#finder.input.value.trim();
  }

  focusFinder() {
    this.#finder.input.focus();
  }

  /** Call when another request is displayed. `label` is its previous answer, if it has one. */
  reset(label) {
    this.#finder.reset(label);
    for (const button of getElement("classes").children) {
      button.classList.toggle("current", button.value === label);
    }
  }

  render(classList, isEnabled) {
    if (classList !== this.#classList) this.#renderClasses((this.#classList = classList));
    for (const button of getElement("classes").children) setEnabled(button, isEnabled);
    setEnabled(getElement("class-finder-options"), isEnabled);
  }

  #renderClasses({ classes, notes }) {
    const hasKeys = classes.length <= CLASS_KEYS.length;
    const buttons = (hasKeys ? classes : []).map(({ name, text }, index) =>
      createElement(
        "button",
        { value: name, ariaKeyShortcuts: CLASS_KEYS[index], onclick: () => this.#onChoose(name) },
        createElement("kbd", {}, CLASS_KEYS[index]),
        createName(name),
        text ? createElement("small", { dir: "auto" }, text) : null,
      ),
    );
    getElement("classes").replaceChildren(...buttons);
    getElement("classes").classList.toggle("compact", classes.length > MAX_LARGE_BUTTONS);
    getElement("classes").hidden = !hasKeys;
    getElement("class-finder").hidden = hasKeys;
    this.#finder.setClasses(hasKeys ? [] : classes);
    const definitions = createDefinitions(notes.map(({ name, text }) => [name, text]));
    getElement("notes").firstChild.replaceChildren(...definitions);
    getElement("notes").hidden = notes.length === 0;
    getElement("skip").ariaKeyShortcuts = hasKeys ? "S" : "Alt+S";
    setText(getElement("skip-key"), getElement("skip").ariaKeyShortcuts);
    // On a touch screen, the focus would open a keyboard over the list.
    if (!hasKeys && matchMedia("(hover: hover)").matches) this.focusFinder();
  }
}
