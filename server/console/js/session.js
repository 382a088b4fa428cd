// Who is signed in. All tabs share one cookie, so each follows what the others do.

import { call } from "./api.js";
import { announce, clearNotice, reportFailure, reportSuccess } from "./banners.js";

/** @typedef {import("./types.js").Operator} Operator */
/** @typedef {Error & {status: number}} Refusal */

const CHECK_MS = 3000;
const PATIENCE_MS = 10_000;
const NOTICE_COOKIE = "__Host-dialhome-notice";

const tabs = new BroadcastChannel("session");
/** Null if nobody is, and undefined until the server has said. @type {Operator | null | undefined} */
let operator;
/** Why nobody is signed in. */
let cause = "";
/** An answer to a question from before the last change is out of date. */
let changes = 0;
let onChange = () => {};

/** @returns {{operator: Operator | null | undefined, cause: string}} */
export const session = () => ({ operator, cause });

/** @param {Operator | null | undefined} who @returns {string} */
export const describe = (who) => [who?.name, who?.role !== who?.name && who?.role, who?.scope].filter(Boolean).join(" · ");

/** @param {Operator | null} who @param {string} [why] */
function set(who, why = "") {
  changes++;
  operator = who;
  cause = why;
  onChange();
}

async function check() {
  const before = changes;
  /** @type {Operator | null} */
  let who = null;
  let why = "";
  try {
    who = await call("GET", "/whoami", { signal: AbortSignal.timeout(PATIENCE_MS) });
  } catch (error) {
    const refusal = /** @type {Refusal} */ (error);
    if (refusal.status !== 401) return reportFailure(check, refusal);
    if (operator) why = "You have been signed out.";
  }
  reportSuccess(check);
  if (before !== changes || (operator !== undefined && describe(who) === describe(operator))) return;
  if (who && operator) announce(`Another tab has signed in as ${who.name}, so this one now acts as ${who.name} too.`);
  set(who, why);
}

/** @param {{key: string} | {code: string}} proof */
export async function signIn(proof) {
  const who = await call("POST", "/console/sign-in", { body: proof });
  clearNotice();
  set(who);
  tabs.postMessage("changed");
}

export async function signOut() {
  await call("POST", "/console/sign-out");
  clearNotice();
  set(null);
  tabs.postMessage("changed");
}

/** A failed attempt leaves an earlier session as it was. @param {string} why */
function reportFailedSignIn(why) {
  if (operator) announce(`You are still signed in as ${operator.name}. The new sign-in failed: ${why}`);
  else set(null, why);
}

/** Leaves for the identity provider, which sends the browser back to `#/signed-in` or `#/not-signed-in`. */
export function startSingleSignOn() {
  sessionStorage.setItem("page", location.hash);
  location.assign("/v1/oidc/start");
}

/** @returns {string} */
function takeNotice() {
  const found = new URLSearchParams(document.cookie.replaceAll("; ", "&")).get(NOTICE_COOKIE);
  document.cookie = `${NOTICE_COOKIE}=; Path=/; Secure; Max-Age=0`;
  return found ?? "the sign-in did not finish; start again";
}

/**
 * Deals with an address that belongs to signing in, and says whether this one does.
 * @param {string} at The first part of the address.
 * @param {string} rest
 * @returns {boolean}
 */
export function finishSignIn(at, rest) {
  if (!["link", "signed-in", "not-signed-in"].includes(at)) return false;
  history.replaceState(null, "", (at !== "link" && sessionStorage.getItem("page")) || "#/");
  sessionStorage.removeItem("page");
  if (at === "link") {
    signIn({ code: rest }).catch((error) => {
      reportFailedSignIn(error.message);
      onChange();
    });
    return true;
  }
  if (at === "signed-in") tabs.postMessage("changed");
  else reportFailedSignIn(takeNotice());
  onChange();
  return true;
}

/** @param {() => void} changed Called once it is known who is signed in, and at every change. */
export async function watchSession(changed) {
  onChange = changed;
  tabs.onmessage = check;
  // A tab that the browser had put to sleep has missed the messages.
  document.addEventListener("visibilitychange", () => document.hidden || check());
  addEventListener("signed-out", (event) => operator && set(null, /** @type {CustomEvent} */ (event).detail));
  for (;;) {
    // This also keeps the outage's banner true on a page that asks for nothing.
    if (operator === undefined || (!document.hidden && (operator || document.getElementById("outage")?.textContent))) await check();
    await new Promise((resolve) => setTimeout(resolve, CHECK_MS));
  }
}
