// Whom a command will reach, before it is run.

import { h } from "./dom.js";
import { count } from "./format.js";
import { prose } from "./parts.js";

/** @typedef {import("./types.js").Reach} Reach */

/** @param {Reach["groups"][number]} group @returns {import("./types.js").Child} */
function line({ status, reached, count: all, names }) {
  const isNow = status === "online";
  const verb = reached ? (isNow ? "Runs now on" : "Waits for") : "Leaves out";
  const more = all > names.length ? ` and ${all - names.length} more` : "";
  const tone = reached ? (isNow ? "good" : "warn") : "quiet";
  return h("p", {}, h(`span.${tone}`, {}, `${verb} ${count(all, `${status} node`)}`), `: ${names.join(", ")}${more}`);
}

/** @param {Reach} reach @returns {import("./types.js").Child} */
export const describeReach = ({ groups, warnings }) => [
  groups.length > 0 && !groups.some(({ reached }) => reached) && h("p.bad", {}, "The command would reach no node."),
  groups.map(line),
  warnings.map((warning) => h("p.warn", {}, prose(warning))),
];
