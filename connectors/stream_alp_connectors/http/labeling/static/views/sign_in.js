// Identifies the teacher: from a token link, from the browser's storage, or with a form.

import { describeError, identity, sendRequest } from "../api.js";
import { setPageAlert } from "../components/page_alert.js";
import { createElement, getElement, setText, sleep } from "../dom.js";
import { formatQuantity } from "../format.js";
import { countUnsavedByTeacher } from "../labeling/outbox.js";
import { writeStored } from "../storage.js";

const RETRY_INTERVAL_MS = 1500;
const UNKNOWN_TOKEN = "That token is not known. Check it, or ask an owner for a new one.";

const fetchSession = ({ token, teacher }) => sendRequest("session", { teacher }, token);

/** Resolves to a session that has a teacher. */
export async function openSession() {
  // Browsers do not send the fragment. It must not stay in the history.
  const linkToken = location.hash.match(/^#token=(.*)/)?.[1];
  if (linkToken !== undefined) history.replaceState(null, "", location.pathname);
  const isLinkRejected = linkToken !== undefined && !(await adoptLinkToken(linkToken));
  // This is null only if the token is rejected.
  const anonymous = await findSession({ token: identity.token });
  let session = anonymous?.teacher === null ? await findSession(identity) : anonymous;
  getElement("connecting").hidden = true;
  if (!session?.teacher) {
    const options = (anonymous?.teachers ?? []).map((value) => createElement("option", { value }));
    getElement("teacher-names").append(...options);
    const error = !anonymous && (isLinkRejected || identity.token) ? UNKNOWN_TOKEN : "";
    session = await promptForIdentity(!anonymous, "Who is labelling?", error);
    Object.assign(identity, session.credentials);
  }
  if (isLinkRejected && anonymous) {
    const role = session.is_owner ? "an owner" : "a labeller";
    const result = `You are signed in as ${session.teacher}, ${role}.`;
    setPageAlert("link", `That link's token is not valid any more. ${result}`);
  }
  return session;
}

/** Asks again after `error` rejected the identity. The page reloads unless it is the same person. */
export async function renewSession(session, error) {
  const usesTokens = error.reason !== "name";
  const message = usesTokens
    ? "Your token was replaced or revoked. Enter a new one."
    : error.message;
  const renewed = await promptForIdentity(usesTokens, "Sign in again", message);
  if (["teacher", "is_owner", "service"].every((key) => renewed[key] === session[key])) {
    Object.assign(identity, renewed.credentials);
  } else {
    location.reload();
    await new Promise(() => {});
  }
}

export function signOut() {
  writeStored("token", null);
  writeStored("teacher", null);
  location.reload();
}

/** Stores `token` only if it is valid, so that an old link cannot replace a good token. */
async function adoptLinkToken(token) {
  const session = await findSession({ token });
  if (!session?.uses_tokens && !session?.is_owner) return false;
  writeStored("token", (identity.token = token));
  return true;
}

/** Retries through an outage. Resolves to null if `credentials` are rejected. */
async function findSession(credentials) {
  for (;;) {
    try {
      return await fetchSession(credentials);
    } catch (error) {
      if (error.status === 401) return null;
      const message = describeError(error, "This page retries by itself.");
      setText(getElement("connecting-detail"), `${message} ${describeUnsavedAnswers()}`);
      await sleep(RETRY_INTERVAL_MS);
    }
  }
}

function describeUnsavedAnswers() {
  const describe = ([teacher, count]) =>
    `This browser holds ${formatQuantity(count, "unsaved answer")} by ${teacher}, ` +
    `to be sent once ${teacher} is signed in.`;
  return [...countUnsavedByTeacher()].map(describe).join(" ");
}

/** Resolves to the session of the first valid entry, with its `credentials`. */
function promptForIdentity(usesTokens, title, initialError) {
  const [form, input] = [getElement("sign-in"), getElement("identity")];
  const key = usesTokens ? "token" : "teacher";
  const showError = (message) => {
    setText(getElement("identity-error"), message);
    input.ariaInvalid = message ? "true" : null;
    input.select();
  };
  setText(getElement("sign-in-title"), title);
  setText(getElement("sign-in-detail"), describeUnsavedAnswers());
  const label = usesTokens ? "Your token" : "Your name, which is kept with your answers";
  setText(getElement("identity-label"), label);
  Object.assign(input, { type: usesTokens ? "password" : "text", value: "" });
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  form.hidden = false;
  showError(initialError);
  input.focus();
  return new Promise((resolve) => {
    form.onsubmit = async (event) => {
      event.preventDefault();
      const credentials = { [key]: input.value.trim() };
      if (!credentials[key]) return showError(`Enter your ${usesTokens ? "token" : "name"}.`);
      try {
        const session = await fetchSession({ ...identity, ...credentials });
        writeStored(key, credentials[key]);
        form.hidden = true;
        resolve({ ...session, credentials });
      } catch (error) {
        showError(usesTokens && error.status === 401 ? UNKNOWN_TOKEN : describeError(error));
      }
    };
  });
}
