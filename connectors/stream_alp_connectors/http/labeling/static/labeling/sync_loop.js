// Sends the outbox's answers and renews the queue's lease, one request at a time.

import { callApi } from "../api.js";

const RENEW_INTERVAL_MS = 3000;
const POLL_INTERVAL_MS = 700;
// An idle client stops renewing its lease, so that other clients get its requests.
const IDLE_TIMEOUT_MS = 5 * 60_000;
const MAX_ANSWERS_PER_SYNC = 100;

export class SyncLoop {
  /** Why the latest request failed, or null. */
  error = null;

  #clientId = crypto.getRandomValues(new Uint32Array(4)).join("-");
  #lastInputTime = Date.now();
  #lastSyncTime = 0;
  #endWait = () => {};
  #options;

  /** `options` has the `queue`, the `outbox`, the `teacher`, `isVisible` and `onChange`. */
  constructor(options) {
    this.#options = options;
  }

  get isIdle() {
    const hasTimedOut = Date.now() - this.#lastInputTime > IDLE_TIMEOUT_MS;
    return !this.#options.isVisible() || (this.#options.queue.requests.length > 0 && hasTimedOut);
  }

  syncNow() {
    this.#endWait();
  }

  recordInput() {
    this.#lastInputTime = Date.now();
    if (Date.now() - this.#lastSyncTime > RENEW_INTERVAL_MS) this.syncNow();
  }

  /** Releases the lease, and makes a last attempt to send the answers. */
  close() {
    this.#options.queue.invalidateLease();
    callApi("sync", this.#buildRequest(true), { keepalive: true }).catch(() => {});
  }

  async run() {
    const { queue, outbox } = this.#options;
    for (;;) {
      if (outbox.list().length > 0 || !this.isIdle) await this.#sync();
      if (outbox.list().length > 0 && !this.error) continue;
      const hasPrefetched = queue.requests.length > 1 && !this.error;
      await new Promise((resolve) => {
        this.#endWait = resolve;
        setTimeout(resolve, hasPrefetched ? RENEW_INTERVAL_MS : POLL_INTERVAL_MS);
      });
    }
  }

  #buildRequest(isClosing) {
    const { queue, outbox, teacher } = this.#options;
    const answers = outbox.list().slice(0, MAX_ANSWERS_PER_SYNC);
    const lease = isClosing ? { is_closing: true, leased_ids: [] } : {};
    return { client_id: this.#clientId, teacher, answers, ...queue.describe(), ...lease };
  }

  async #sync() {
    const { queue, outbox, onChange } = this.#options;
    const body = this.#buildRequest(this.isIdle);
    const sendTime = (this.#lastSyncTime = Date.now());
    if (body.is_closing) queue.invalidateLease();
    try {
      const response = await callApi("sync", body);
      outbox.remove(body.answers);
      queue.update(body, response, body.is_closing ? 0 : sendTime);
      this.error = null;
    } catch (error) {
      this.error = error;
    }
    onChange();
  }
}
