// The owner's search of stored labels.

import { getElement } from "../dom.js";
import { ItemList } from "../owner/item_list.js";

export function createSearchView() {
  const list = new ItemList(getElement("search"), {
    path: "owner/labels",
    showsFilters: matchMedia("(min-width: 48rem)").matches,
    staysListed: (item, { label }) => !label || item.label === label,
    getEmptyMessage: () =>
      "No label is stored yet. Answer requests, or load labels with `stream-alp teach`.",
  });
  // The condition stays out of the URL, and so out of the browser's history.
  addEventListener("click", ({ target }) => {
    const link = target.closest("a[data-field]");
    if (link) list.filters.setCondition(link.dataset.field, link.dataset.value);
  });
  return () => list.show();
}
