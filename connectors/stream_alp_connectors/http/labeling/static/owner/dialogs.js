// The dialogs that choose a class for a stored item, and confirm its erasure.

import { callApi, describeError } from "../api.js";
import { ClassFinder } from "../components/class_finder.js";
import { renderItemContent } from "../components/item_content.js";
import { getElement, setText } from "../dom.js";
import { formatQuantity } from "../format.js";

// An erasure rewrites an embedded service's whole database.
const ERASURE_TIMEOUT_MS = 600_000;

const [correctDialog, eraseDialog] = [getElement("correct-dialog"), getElement("erase-dialog")];
// A class name is never empty, which is the return value of a cancelled dialog.
const finder = new ClassFinder(getElement("correct-finder"), (name) => correctDialog.close(name));
getElement("correct-cancel").onclick = () => correctDialog.close();
getElement("erase-cancel").onclick = () => eraseDialog.close();

/** Resolves to the chosen class name, or to "". */
export async function chooseClass(itemId) {
  const { item, class_list: classList } = await callApi("owner/item", { item_id: itemId });
  renderItemContent(getElement("correct-content"), item);
  finder.setClasses(classList.classes);
  finder.reset(item.label);
  correctDialog.returnValue = "";
  correctDialog.showModal();
  if (matchMedia("(hover: hover)").matches) finder.input.focus();
  await new Promise((resolve) => (correctDialog.onclose = resolve));
  getElement("correct-content").replaceChildren();
  return correctDialog.returnValue;
}

/** Resolves, if the owner confirms, to where copies may remain. Otherwise to null. */
export async function confirmAndErase(item, onStart) {
  const [confirm, detail] = [getElement("erase-confirm"), getElement("erase-detail")];
  const reference = { item_id: item.item_id };
  renderItemContent(getElement("erase-content"), item);
  setText(detail, "Counting the stored events that have this task and id…");
  confirm.disabled = true;
  confirm.onclick = () => eraseDialog.close("erase");
  eraseDialog.returnValue = "";
  eraseDialog.showModal();
  let isOpen = true;
  callApi("owner/count-erasable", reference).then(
    ({ event_count: count }) => {
      if (!isOpen) return;
      setText(detail, describeErasure(item, count));
      confirm.disabled = false;
    },
    (error) => isOpen && setText(detail, describeError(error)),
  );
  await new Promise((resolve) => (eraseDialog.onclose = resolve));
  isOpen = false;
  getElement("erase-content").replaceChildren();
  if (!eraseDialog.returnValue) return null;
  onStart();
  return (await callApi("owner/erase", reference, { timeoutMs: ERASURE_TIMEOUT_MS }))
    .remaining_copies;
}

const describeErasure = ({ task, event_id: eventId }, count) =>
  `This erases ${formatQuantity(count, "stored event")} with the id ${eventId} in the task ${task}` +
  `${count > 1 ? ": different events share that id" : ""}. ` +
  "The models are rebuilt without those labels. It cannot be undone.";
