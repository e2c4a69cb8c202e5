// Answers that the server has not acknowledged. They are stored, so that they survive a reload.

import { listStoredKeys, readStored, writeStored } from "../storage.js";

const PREFIX = "answer:";

export function countUnsavedByTeacher() {
  const counts = new Map();
  for (const key of listStoredKeys(PREFIX)) {
    const [, teacher] = JSON.parse(key.slice(PREFIX.length));
    counts.set(teacher, (counts.get(teacher) ?? 0) + 1);
  }
  return counts;
}

/** One teacher's answers to one service. Each has its own key, since tabs share the storage. */
export class Outbox {
  #scope;
  #sequence = 0;
  /** By request id, the answers that the storage refused. */
  #volatileAnswers = new Map();

  constructor({ service, teacher }) {
    this.#scope = [service, teacher];
  }

  /** Whether closing the tab would lose an answer. */
  get isVolatile() {
    return this.#volatileAnswers.size > 0;
  }

  /** Replaces any earlier answer to the same request. */
  add(requestId, label) {
    this.#sequence = Math.max(this.#sequence + 1, Date.now());
    const answer = { request_id: requestId, label, sequence: this.#sequence };
    this.#volatileAnswers.delete(requestId);
    if (!writeStored(this.#getKey(requestId), JSON.stringify(answer))) {
      this.#volatileAnswers.set(requestId, answer);
    }
  }

  /** Returns the answers of every tab, oldest first. */
  list() {
    const keys = listStoredKeys(`${PREFIX}${JSON.stringify(this.#scope).slice(0, -1)},`);
    const stored = keys.map((key) => JSON.parse(readStored(key))).filter(Boolean);
    return [...stored, ...this.#volatileAnswers.values()].sort((a, b) => a.sequence - b.sequence);
  }

  /** Keeps an answer that has changed since `list` returned it. */
  remove(answers) {
    for (const { request_id: requestId, sequence } of answers) {
      const key = this.#getKey(requestId);
      if (JSON.parse(readStored(key))?.sequence === sequence) writeStored(key, null);
      if (this.#volatileAnswers.get(requestId)?.sequence === sequence) {
        this.#volatileAnswers.delete(requestId);
      }
    }
  }

  #getKey(requestId) {
    return PREFIX + JSON.stringify([...this.#scope, requestId]);
  }
}
