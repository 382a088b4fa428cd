// The two lines above every page: the server's outage, and a notice.

import { fill, h } from "./dom.js";

/** @param {string} id @returns {HTMLElement} */
const line = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** The loops whose last request has failed. One loop's success says nothing of the others. @type {Set<object>} */
const failing = new Set();

/** @param {object} loop @param {{status: number, message: string}} error */
export function reportFailure(loop, { status, message }) {
  failing.add(loop);
  // Requests fail in several ways while a server goes down, and the text must not jump between them.
  if (status === 0 || !line("outage").textContent) {
    fill(line("outage"), `${message}. What you see may be out of date; trying again.`);
  }
}

/** @param {object} loop */
export function reportSuccess(loop) {
  failing.delete(loop);
  if (!failing.size) fill(line("outage"));
}

/** For a loop that has ended, which is no sign that the server is back. @param {object} loop */
export function forget(loop) {
  failing.delete(loop);
}

/** It stays until it is dismissed or replaced. @param {...import("./types.js").Child} text */
export function announce(...text) {
  const dismiss = h("button", { type: "button", onclick: clearNotice }, "Dismiss");
  fill(line("notice"), h("span", {}, text), dismiss);
}

export function clearNotice() {
  fill(line("notice"));
}
