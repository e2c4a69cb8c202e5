// The labeling view: renders the request queue, and converts keys and clicks to answers.

import { renderItemContent } from "../components/item_content.js";
import {
  createElement,
  createMessage,
  createName,
  getElement,
  isVisible,
  patchChildren,
  setEnabled,
  setText,
} from "../dom.js";
import { formatCount } from "../format.js";
import { ClassPanel } from "../labeling/class_panel.js";
import { runDemoPanel } from "../labeling/demo.js";
import { Outbox } from "../labeling/outbox.js";
import { RecentClasses } from "../labeling/recent_classes.js";
import { RequestQueue } from "../labeling/request_queue.js";
import { findAction } from "../labeling/shortcuts.js";
import { SyncLoop } from "../labeling/sync_loop.js";

// A lease lapses without any event.
const RENDER_INTERVAL_MS = 1000;
const MAX_EXCERPT_CHARACTERS = 200;
const SCROLL_FRACTION = 0.85;

let outbox, queue, syncLoop, recentClasses, classPanel;
let renderedRequest;

const actions = {
  choose: (index) =>
    index < queue.classList.classes.length && answer(queue.classList.classes[index].name),
  // A skip would withdraw an earlier label, so that takes its own button.
  skip: () => queue.depth === 0 && answer(null),
  move: (steps) => (queue.move(steps), render()),
  acknowledge: () => (queue.acknowledge(), render()),
  scroll: (pages) => {
    const content = getElement("content");
    content.scrollBy(0, pages * SCROLL_FRACTION * content.clientHeight);
  },
};

export function createLabelView(session) {
  outbox = new Outbox(session);
  queue = new RequestQueue(outbox);
  recentClasses = new RecentClasses(session);
  classPanel = new ClassPanel(answer, recentClasses);
  syncLoop = new SyncLoop({
    queue,
    outbox,
    teacher: session.teacher,
    isVisible: () => isVisible(getElement("label")),
    onChange: render,
  });
  addListeners();
  setInterval(render, RENDER_INTERVAL_MS);
  syncLoop.run();
  if (session.is_demo) runDemoPanel();
  return () => {
    syncLoop.recordInput();
    syncLoop.syncNow();
    render();
  };
}

function addListeners() {
  getElement("back").onclick = () => actions.move(1);
  getElement("forward").onclick = () => actions.move(-1);
  getElement("latest").onclick = () => actions.move(-Infinity);
  getElement("skip").onclick = actions.skip;
  getElement("withdraw").onclick = () => answer(null);
  getElement("acknowledge").onclick = actions.acknowledge;
  // A clicked button takes no focus, so that Space scrolls and does not press it again.
  getElement("label").onmousedown = (event) => {
    if (event.target.closest("button")) event.preventDefault();
  };
  addEventListener("keydown", handleKey, true);
  for (const type of ["keydown", "pointermove", "pointerdown", "visibilitychange"]) {
    addEventListener(type, () => syncLoop.recordInput());
  }
  addEventListener("online", () => syncLoop.syncNow());
  addEventListener("pagehide", () => syncLoop.close());
  addEventListener("beforeunload", (event) => {
    if (outbox.isVolatile) event.preventDefault();
  });
}

function answer(label) {
  if (queue.answer(label)) {
    if (label !== null) recentClasses.add(label);
    syncLoop.syncNow();
  }
  render();
}

function handleKey(event) {
  if (getElement("label").hidden) return;
  const { key, target } = event;
  const isAcknowledgement =
    queue.interruptions.size > 0
      ? key === "Enter" && !event.repeat && !target.closest("#account, nav a:not(#to-label)")
      : key === "Escape" && queue.notices.size > 0;
  const action = isAcknowledgement
    ? actions.acknowledge
    : findAction(event, classPanel.query, actions);
  const isForFinder = /^(\S|ArrowDown)$/u.test(key) && !event.ctrlKey && !event.metaKey;
  if (action) {
    event.preventDefault();
    action();
  } else if (
    isForFinder &&
    classPanel.query !== null &&
    !(key.length > 1 && target.role === "region")
  ) {
    classPanel.focusFinder();
  }
}

function render() {
  const { displayed, depth, history, lastResponse, canAnswer } = queue;
  const unsavedCount = outbox.list().length;
  setText(getElement("open-count"), formatCount(lastResponse?.open_count ?? 0));
  setText(getElement("labeled-count"), formatCount(lastResponse?.labeled_count ?? 0));
  getElement("request").hidden = !displayed;
  getElement("empty").hidden = Boolean(displayed);
  classPanel.render(queue.classList, canAnswer);
  if (displayed !== renderedRequest) renderRequest((renderedRequest = displayed));
  if (!displayed) renderEmptyState(unsavedCount);
  renderSaveStatus(unsavedCount);
  renderAlert(unsavedCount);
  renderAnswerBar();
  setEnabled(getElement("back"), depth < history.length);
  setEnabled(getElement("forward"), depth > 0);
  setEnabled(getElement("latest"), depth > 0);
  setEnabled(getElement("skip"), canAnswer && depth === 0);
}

function renderRequest(request) {
  const content = getElement("content");
  classPanel.reset(request?.label);
  if (!request) return content.replaceChildren();
  setText(getElement("task"), request.task || "(none)");
  renderItemContent(content, request);
  content.scrollTop = 0;
  // Two consecutive items may have the same text.
  if (matchMedia("(prefers-reduced-motion: no-preference)").matches) {
    content.animate({ translate: ["0.5rem", "0"] }, 120);
  }
}

function renderEmptyState(unsavedCount) {
  let notice = unsavedCount === 0 && queue.lastResponse?.idle_notice;
  if (syncLoop.error) {
    notice = {
      title: "The next item cannot be loaded",
      detail: "It will appear when the server answers.",
    };
  }
  const { title, detail } = notice || { title: "Loading the next item…", detail: "" };
  setText(getElement("empty-title"), title);
  patchChildren(getElement("empty-detail"), createMessage(detail));
}

function renderSaveStatus(unsavedCount) {
  const isSaved = unsavedCount === 0 && queue.lastAnswered !== null;
  const pending = syncLoop.error ? `${formatCount(unsavedCount)} not saved yet` : "Saving…";
  setText(getElement("save-status"), unsavedCount > 0 ? pending : isSaved ? "Saved" : "");
  getElement("save-status").className = isSaved ? "saved" : "";
}

function renderAlert(unsavedCount) {
  const { interruptions, notices, hasLapsed, lastResponse } = queue;
  const { error, isIdle } = syncLoop;
  const safety = outbox.isVolatile
    ? "Keep this page open: this browser cannot store your answers."
    : "Your answers are kept in this browser until they are saved.";
  const lapse = isIdle
    ? "Paused, so that others can take this item. Move the pointer or press a key to resume."
    : "Wait: someone else may have this item now. You can answer once the server confirms it.";
  const messages = [
    ...interruptions,
    ...notices,
    error && `${error.message} This page retries by itself. ${unsavedCount > 0 ? safety : ""}`,
    hasLapsed && lapse,
    lastResponse?.warning,
  ].filter(Boolean);
  getElement("label-alert").hidden = messages.length === 0;
  patchChildren(getElement("label-alert-text"), createMessage(messages.join("\n")));
  getElement("acknowledge").hidden = interruptions.size + notices.size === 0;
  const [key, action] = interruptions.size > 0 ? ["Enter", "Continue"] : ["Esc", "Dismiss"];
  patchChildren(getElement("acknowledge"), [createElement("kbd", {}, key), ` ${action}`]);
}

function renderAnswerBar() {
  const { depth, displayed, lastAnswered } = queue;
  const createChip = ({ label }) => createName(label ?? "skipped", "chip");
  let parts = [createElement("span", {}, "Your last answer will appear here.")];
  if (depth > 0) {
    parts = [
      "Your answer",
      createChip(displayed),
      createElement("span", {}, "Choose a class to change it."),
    ];
  } else if (lastAnswered) {
    const text = lastAnswered.text?.trim() || lastAnswered.features.slice(0, 5).flat().join(" ");
    const excerpt = createElement("span", { dir: "auto" }, text.slice(0, MAX_EXCERPT_CHARACTERS));
    parts = ["Last answer", createChip(lastAnswered), excerpt];
  }
  patchChildren(getElement("last-answer"), parts);
  getElement("withdraw").hidden = depth === 0 || displayed.label === null;
  getElement("history-position").hidden = depth === 0;
  setText(getElement("history-position"), `Answered, ${depth} back`);
  getElement("request").classList.toggle("answered", depth > 0);
}
