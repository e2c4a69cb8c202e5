// The classes that a teacher chose most recently.

import { readStored, writeStored } from "../storage.js";

const SLOT_COUNT = 4;
const MAX_REMEMBERED = 20;

export class RecentClasses {
  #key;

  constructor({ service, teacher }) {
    this.#key = `recent:${JSON.stringify([service, teacher])}`;
    const stored = JSON.parse(readStored(this.#key));
    /** Most recent first. */
    this.names = stored?.names ?? [];
    /** A class keeps its slot until it is evicted, so that it does not move under the pointer. */
    this.slots = stored?.slots ?? Array(SLOT_COUNT).fill(null);
  }

  add(name) {
    if (!this.slots.includes(name)) {
      const ages = this.slots.map((x) =>
        this.names.includes(x) ? this.names.indexOf(x) : Infinity,
      );
      this.slots[ages.indexOf(Math.max(...ages))] = name;
    }
    this.names = [name, ...this.names.filter((x) => x !== name)].slice(0, MAX_REMEMBERED);
    writeStored(this.#key, JSON.stringify({ names: this.names, slots: this.slots }));
  }
}
