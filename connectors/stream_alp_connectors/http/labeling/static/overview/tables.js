// The overview's tables of classes, teachers and tasks.

import { createLatestCaller } from "../api.js";
import { PagedTable, createLocalLoader } from "../components/paged_table.js";
import { createElement, createName, getElement } from "../dom.js";
import { formatCount, formatDecimal, formatEstimate, formatPercent } from "../format.js";

const TASK_ORDERS = {
  labels: "Most labels",
  requests: "Most recent requests",
  accuracy: "Lowest accuracy",
  name: "Name",
};

/** `getOverview` returns the latest response. For an owner, names lead to their stored labels. */
export function createTables(getOverview, isOwner) {
  const createLink = (field, value) => {
    if (!isOwner || value === "") return createName(value === "" ? "(none)" : value);
    return createElement(
      "a",
      { href: "#search", "data-field": field, "data-value": value },
      createName(value),
    );
  };
  return [createClassTable, createTeacherTable, createTaskTable].map((create) =>
    create(createLink, getOverview),
  );
}

function createClassTable(createLink, getOverview) {
  return new PagedTable(getElement("class-table"), {
    title: "Classes",
    description:
      "In this period, with the most errors first. Precision is the share of a class's predictions that were " +
      "right, and recall the share of its events that were found. Brackets hold the 95% interval.",
    loadPage: createLocalLoader(
      () => getOverview().report.classes,
      (x) => x.label,
    ),
    columns: {
      Class: (x) => createLink("label", x.label),
      Precision: (x) => formatEstimate(x.precision),
      Recall: (x) => formatEstimate(x.recall),
      "Most often predicted instead": (x) => createName(x.mistaken_for ?? "–"),
    },
  });
}

function createTeacherTable(createLink, getOverview) {
  const formatReliability = ({ authoritative, reliability }) =>
    authoritative
      ? "authoritative"
      : reliability === null
        ? "too few shared items"
        : formatPercent(reliability);
  return new PagedTable(getElement("teacher-table"), {
    title: "Teachers",
    description:
      "Spend is the requests addressed to a teacher, times their configured price. Reliability is the " +
      "estimated share of their labels that are right, from items that others labelled too.",
    emptyMessage: "No named teacher has answered yet.",
    loadPage: createLocalLoader(
      () => getOverview().status.teachers,
      (x) => x.name,
    ),
    columns: {
      Teacher: (x) => createLink("teacher", x.name),
      Labels: (x) => formatCount(x.votes),
      Skips: (x) => formatCount(x.skips),
      "Open requests": (x) => formatCount(x.open),
      Spend: (x) => (x.spend ? formatDecimal(x.spend) : "–"),
      Reliability: formatReliability,
    },
  });
}

function createTaskTable(createLink) {
  const options = Object.entries(TASK_ORDERS).map(([value, text]) =>
    createElement("option", { value }, text),
  );
  const order = createElement("select", { ariaLabel: "Order of tasks" }, options);
  const fetchTasks = createLatestCaller("tasks");
  return new PagedTable(getElement("task-table"), {
    title: "Tasks",
    description:
      "Every task that has a stored event. Accuracy is since the start, with its 95% interval, " +
      "and needs enough answered audits of that task.",
    emptyMessage: "No event is stored yet.",
    controls: [order],
    loadPage: async (text, offset) => {
      const page = await fetchTasks({ text, offset, order: order.value });
      return { ...page, rows: page.tasks };
    },
    columns: {
      Task: (x) => createLink("task", x.task),
      Group: (x) => createName(x.group),
      Labels: (x) => formatCount(x.learned),
      "Requests in the last 60 minutes": (x) => formatCount(x.requests_last_hour),
      Accuracy: (x) => formatEstimate(x.accuracy),
    },
  });
}
