// The owner's list of labels that are probably wrong.

import { callApi, describeError } from "../api.js";
import { getElement, setText, sleep } from "../dom.js";
import { formatCount, formatQuantity } from "../format.js";
import { ItemList } from "../owner/item_list.js";

const POLL_INTERVAL_MS = 700;

let list;
let progress = null;
let latestRunId = 0;

export function createReviewView() {
  list = new ItemList(getElement("review"), {
    path: "owner/review",
    showsFilters: false,
    staysListed: () => false,
    getEmptyMessage: () =>
      progress?.is_running === false
        ? "No label looks wrong. Look again when there are more."
        : "The list will appear here.",
  });
  getElement("review-refresh").onclick = refresh;
  return refresh;
}

/** Starts an assessment, and reports its progress until it ends. */
async function refresh() {
  const runId = ++latestRunId;
  const status = getElement("review-progress");
  let listedCount = null;
  setText(status, "Checking the labels…");
  try {
    do {
      progress = await callApi("owner/review-progress", {
        starts_assessment: listedCount === null,
      });
      if (runId !== latestRunId) return;
      const checkedCount = progress.label_count - progress.unassessed_count;
      // A list that the owner may be reading stays as it is.
      if (
        listedCount === null ||
        (list.isEmpty && (checkedCount !== listedCount || !progress.is_running))
      ) {
        await (listedCount === null ? list.show() : list.load());
        listedCount = checkedCount;
      }
      // The assessment may have ended between the request for progress and that for the list.
      const isListOutdated =
        checkedCount !== listedCount && (progress.is_running || (await list.checkIsOutdated()));
      if (runId !== latestRunId) return;
      setText(status, describeProgress(checkedCount, isListOutdated));
      if (progress.is_running) await sleep(POLL_INTERVAL_MS);
    } while (progress.is_running && status.checkVisibility());
  } catch (error) {
    setText(status, describeError(error, "Press Refresh to try again."));
  }
}

function describeProgress(checkedCount, isListOutdated) {
  const counts = `${formatCount(checkedCount)} of ${formatQuantity(progress.label_count, "label")}`;
  const state = progress.is_running
    ? `Checking, newest first: ${counts} so far.`
    : `Checked ${counts}.`;
  return isListOutdated ? `${state} Refresh to include them all.` : state;
}
