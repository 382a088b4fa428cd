// How a node is doing. Its row in the fleet and its own page both draw this, from the same answer of the API.

import { h } from "./dom.js";
import { diskShare, memoryShare, percent, words } from "./format.js";

/** @typedef {import("./types.js").Child} Child */
/** @typedef {import("./types.js").NodeSummary} NodeSummary */

/** @param {number | null | undefined} share @returns {Child} */
function gauge(share) {
  if (share == null) return null;
  const bar = h("progress", { max: 100, value: Math.round(share), "aria-hidden": "true" });
  return h(share >= 90 ? "span.gauge.bad" : "span.gauge", {}, bar, percent(share));
}

/** CPU, memory and the fullest disk. A node that is away has no figures. @param {NodeSummary} node @returns {Child[]} */
export function gauges({ status, latest }) {
  const sample = status === "online" ? latest : null;
  return sample ? [sample.cpu_percent, memoryShare(sample), diskShare(sample)].map(gauge) : [null, null, null];
}

/** @param {NodeSummary} node @returns {Child} */
export function trouble({ status, trouble, warnings, drift = [] }) {
  const isInUse = status !== "revoked";
  const all = new Set([
    ...trouble.map(words),
    ...(status === "unapproved" ? ["waits for approval"] : []),
    ...(isInUse ? warnings.map(({ code }) => words(code)) : []),
    ...(isInUse && drift.some(({ count }) => count > 0) ? ["drift"] : []),
  ]);
  return all.size > 0 && h("span.bad.trouble", {}, [...all].join(", "));
}
