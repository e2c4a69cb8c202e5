// The leased requests and the history of answers, and which one is displayed. It does no I/O.

const MAX_HISTORY_LENGTH = 200;
// A key that is pressed again this soon after a refusal was not meant for a new item.
const REFUSAL_DEBOUNCE_MS = 600;
const NO_CLASSES = { classes: [], notes: [] };

const listNames = ({ classes }) => JSON.stringify(classes.map(({ name }) => name));

export class RequestQueue {
  requests = [];
  /** Answered requests, oldest first. Each has a `label`: a class name, or null for a skip. */
  history = [];
  /** The number of steps back from the newest request. */
  depth = 0;
  lastAnswered = null;
  lastResponse = null;
  /** Messages that the labeler must acknowledge before the next answer. */
  interruptions = new Set();
  /** Messages about earlier answers, which stay until they are dismissed. */
  notices = new Set();

  #outbox;
  #classLists = new Map();
  #renewalTime = 0;
  #refusalTime = -Infinity;

  constructor(outbox) {
    this.#outbox = outbox;
  }

  get displayed() {
    return (this.depth > 0 ? this.history.at(-this.depth) : this.requests[0]) ?? null;
  }

  /** With no request, the previous classes stay, so that the layout does. */
  get classList() {
    const { classListName } = this.displayed ?? this.lastAnswered ?? {};
    return this.#classLists.get(classListName) ?? [...this.#classLists.values()][0] ?? NO_CLASSES;
  }

  /** Uses the wall clock, which unlike `performance.now` advances while the device sleeps. */
  get hasLapsed() {
    if (this.depth > 0 || !this.displayed) return false;
    return (
      Math.abs(Date.now() - this.#renewalTime) > 1000 * this.lastResponse.answer_window_seconds
    );
  }

  get canAnswer() {
    return Boolean(this.displayed) && this.interruptions.size === 0 && !this.hasLapsed;
  }

  /** Answers the displayed request, and returns whether it could. A null `label` is a skip. */
  answer(label) {
    if (!this.canAnswer) this.#refusalTime = performance.now();
    if (performance.now() - this.#refusalTime < REFUSAL_DEBOUNCE_MS) return false;
    this.lastAnswered = Object.assign(this.displayed, { label });
    this.#outbox.add(this.lastAnswered.request_id, label);
    if (this.depth > 0) this.depth -= 1;
    else this.history = [...this.history.slice(1 - MAX_HISTORY_LENGTH), this.requests.shift()];
    return true;
  }

  /** Moves through the history, and changes no answer. Positive `steps` go back. */
  move(steps) {
    this.depth = Math.min(Math.max(this.depth + steps, 0), this.history.length);
    this.#refusalTime = -Infinity;
  }

  invalidateLease() {
    this.#renewalTime = 0;
  }

  acknowledge() {
    (this.interruptions.size > 0 ? this.interruptions : this.notices).clear();
    this.#refusalTime = -Infinity;
  }

  /** Returns this queue's part of a sync request. */
  describe() {
    return {
      leased_ids: this.requests.map((x) => x.request_id),
      answered_ids: this.history.map((x) => x.request_id),
      classes_version: this.lastResponse?.classes_version ?? "",
    };
  }

  /** Applies the `response` to the sync request `body`, which was sent at `sendTime`. */
  update(body, response, sendTime) {
    const [displayed, classNames] = [this.displayed, listNames(this.classList)];
    const hasNewClasses = Boolean(this.lastResponse && response.class_lists);
    this.lastResponse = response;
    this.#renewalTime = sendTime;
    if (response.class_lists) this.#classLists = new Map(Object.entries(response.class_lists));
    this.#addNotices(response);
    this.#updateRequests(body, response);
    if (displayed && displayed !== this.displayed) {
      const reason = response.revocations[displayed.request_id] ?? "is no longer available";
      this.interruptions.add(`The item that you were viewing ${reason}. You need not answer it.`);
    }
    const isSameItem = displayed && displayed === this.displayed;
    if ((isSameItem || hasNewClasses) && classNames !== listNames(this.classList)) {
      this.interruptions.add("The classes have changed. Read them: keys may have a new meaning.");
    }
  }

  #addNotices({ rejections, duplicate_ids: duplicateIds }) {
    for (const reason of Object.values(rejections)) {
      this.notices.add(`An answer was not saved, because ${reason}.`);
    }
    if (duplicateIds.length > 0) {
      this.notices.add("Someone else answered the same item as you. Both answers are saved.");
    }
  }

  #updateRequests(body, response) {
    const { class_list_names: listNameById, revocations } = response;
    const displayedEntry = this.depth > 0 ? this.displayed : null;
    const isErased = ({ request_id: id }) =>
      body.answered_ids.includes(id) && !(id in listNameById);
    this.history = this.history.filter((x) => !isErased(x));
    if (!this.history.includes(this.lastAnswered)) this.lastAnswered = null;
    const index = this.history.indexOf(displayedEntry);
    this.depth = index < 0 ? 0 : this.history.length - index;

    this.requests = this.requests.filter((x) => !(x.request_id in revocations));
    const known = [...this.requests, ...this.history, ...this.#outbox.list()];
    const knownIds = new Set(known.map((x) => x.request_id));
    this.requests.push(...response.new_requests.filter((x) => !knownIds.has(x.request_id)));
    for (const request of [...this.requests, ...this.history]) {
      request.classListName = listNameById[request.request_id] ?? request.classListName;
    }
  }
}
