// What the last drift checks have found: across the fleet, and on one node.

import { every, query } from "./api.js";
import { fill, h } from "./dom.js";
import { filters } from "./filters.js";
import { count } from "./format.js";
import { empty, nodeLink, problem, prose, runLink, stepLink, table, when } from "./parts.js";

/** @typedef {import("./types.js").Child} Child */
/** @typedef {import("./types.js").DriftOverview} DriftOverview */
/** @typedef {import("./types.js").DriftVerdict} DriftVerdict */

const MOST_ROWS = 200;

/** Each step leads to its difference. @param {DriftVerdict} verdict @param {string} node Its ID. @param {number} most @returns {Child} */
function differences({ run, differs, count: all, steps }, node, most) {
  if (differs === false) return h("span.good", {}, "Nothing differs.");
  if (!differs) return h("span.warn.detail", {}, "Some steps could not be compared; ", runLink(run, "the check"), " says why.");
  const shown = steps.slice(0, most);
  return h("div.detail", {},
    shown.map(({ number, name, message }) => h("div", {}, stepLink(run, node, number, name), message && [": ", prose(message)])),
    all > shown.length && h("div.quiet", {}, `and ${count(all - shown.length, "more step")}`));
}

/** @param {import("./types.js").Node} node @returns {Child} */
export function driftOfNode({ id, drift = [] }) {
  const rows = drift.map((verdict) => [runLink(verdict.run, verdict.plan), when(verdict.checked_at), differences(verdict, id, 20)]);
  return rows.length > 0 && [h("h2", {}, "Drift"), table(["Plan", "Checked", "What differs"], rows)];
}

/** @param {DriftOverview} overview @returns {Child} */
function draw({ plans, items }) {
  if (!plans.length) {
    return empty("No drift check has a result for these nodes",
      h("p", {}, prose("`dialhome drift PLAN` compares nodes with a plan and changes nothing. Add `--every 30m` to keep checking.")));
  }
  const figure = (/** @type {number} */ nodes, /** @type {string} */ tone) => h(`span.${nodes ? tone : "quiet"}`, {}, count(nodes, "node"));
  const ofPlans = plans.map(({ plan, run, checked_at, differs, unknown, same }) =>
    [runLink(run, plan), when(checked_at), figure(differs, "bad"), figure(unknown, "warn"), figure(same, "good")]);
  const all = plans.reduce((sum, { differs, unknown }) => sum + differs + unknown, 0);
  const ofNodes = items.map(({ node, node_id, verdict }) => [nodeLink(node), verdict.plan, when(verdict.checked_at), differences(verdict, node_id, 5)]);
  return [
    table(["Plan", "Last check", "Differ", "Could not tell", "As the plan asks"], ofPlans),
    ofNodes.length > 0 && [h("h2", {}, "Nodes"), table(["Node", "Plan", "Checked", "What differs"], ofNodes)],
    all > items.length && h("p.summary", {}, `The first ${items.length} of ${all.toLocaleString("en")} are shown; filter to reach the others.`),
  ];
}

/** @param {import("./types.js").Page} page */
export default function drift(page) {
  const list = h("div");
  page.root.append(h("div.heading", {}, h("h1", {}, "Drift"), filters(page, { selector: "Selector, such as role=web" })), list);
  const route = `/drift${query({ selector: page.params.get("selector"), limit: MOST_ROWS })}`;
  every(page.signal, 5000, async (get) => fill(list, draw(await get(route))), (message) => fill(list, problem(message)));
}
