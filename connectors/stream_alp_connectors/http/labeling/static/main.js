// Starts a session, and shows the view that the URL's fragment names.

import { getElement, setText } from "./dom.js";
import { suppressRepeatedGestures } from "./gestures.js";
import { setPageAlert } from "./components/page_alert.js";
import { createLabelView } from "./views/label.js";
import { createOverviewView } from "./views/overview.js";
import { createPredictView } from "./views/predict.js";
import { createReviewView } from "./views/review.js";
import { createSearchView } from "./views/search.js";
import { openSession, renewSession, signOut } from "./views/sign_in.js";

// Each factory returns the function to call whenever its view is shown.
const VIEWS = {
  label: { create: createLabelView },
  overview: { create: createOverviewView },
  search: { create: createSearchView, isForOwners: true },
  review: { create: createReviewView, isForOwners: true },
  predict: { create: createPredictView, isForOwners: true },
};

suppressRepeatedGestures();
const session = await openSession();
const names = Object.keys(VIEWS).filter((name) => session.is_owner || !VIEWS[name].isForOwners);
const showFunctions = new Map(names.map((name) => [name, VIEWS[name].create(session)]));
let isSigningIn = false;

function showView() {
  // Following a token link from this page changes only the fragment, which does not reload it.
  if (location.hash.startsWith("#token=")) return location.reload();
  const requested = location.hash.slice(1);
  const selected = isSigningIn ? null : names.includes(requested) ? requested : "label";
  const isForbidden = Object.hasOwn(VIEWS, requested) && !names.includes(requested);
  setPageAlert("role", isForbidden && "That view is for owners. Sign in with an owner's token.");
  for (const name of Object.keys(VIEWS)) {
    getElement(name).hidden = name !== selected;
    getElement(`to-${name}`).hidden = !names.includes(name);
    getElement(`to-${name}`).ariaCurrent = name === selected ? "page" : null;
  }
  getElement("views").hidden = getElement("account").hidden = isSigningIn;
  if (!selected) return;
  document.title = `${getElement(`to-${selected}`).textContent} · stream-alp`;
  showFunctions.get(selected)();
}

addEventListener("unauthorized", async ({ detail: error }) => {
  if (isSigningIn) return;
  isSigningIn = true;
  showView();
  await renewSession(session, error);
  isSigningIn = false;
  showView();
});
addEventListener("hashchange", showView);

setText(getElement("account-name"), session.teacher);
Object.assign(getElement("account"), { disabled: !session.can_sign_out, onclick: signOut });
if (session.can_sign_out) {
  getElement("account").title = getElement("account").ariaLabel = `Sign out ${session.teacher}`;
}
showView();
