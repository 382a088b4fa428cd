// The list of runs.

import { h } from "./dom.js";
import { filters, valuesOf } from "./filters.js";
import { span } from "./format.js";
import { empty, pagedList, prose, runLink, table, when } from "./parts.js";
import { kindOf, runStatus, targetsOf } from "./run/summary.js";

const FILTERS = {
  search: "Name or ID",
  node: "Node",
  operator: "Operator",
  status: { "": "Any status", open: "Not ended", standing: "Standing", failed: "Failed", differs: "Found drift", succeeded: "Succeeded", cancelled: "Cancelled" },
  kind: { "": "Any kind", plan: "Plans", command: "Commands", drift: "Drift checks", dry_run: "Dry runs", upgrade: "Upgrades", retirement: "Retirements" },
};

/** @param {object} run @returns {import("./dom.js").Child[]} */
const row = (run) => [
  runLink(run.id, run.name),
  [runStatus(run), run.retried_as && [" ", runLink(run.retried_as, "retried")]],
  kindOf(run) + (run.retry_of ? ", retry" : ""),
  h("span", { title: targetsOf(run) }, targetsOf(run)),
  run.nodes,
  when(run.created_at),
  run.operator,
  run.finished_at && span(Date.parse(run.finished_at) - Date.parse(run.created_at)),
  h("code", {}, run.id),
];

/** @param {import("./parts.js").Page} page */
export default function runs(page) {
  const filter = valuesOf(page, FILTERS);
  const nothing = () => Object.values(filter).some(Boolean)
    ? empty("No run matches", h("a", { href: "#/runs" }, "Show every run"))
    : empty("Nothing has run yet",
      h("p", {}, prose("`dialhome apply plan.yaml` applies a plan.")),
      page.may("operate") && h("a.button.primary", { href: "#/command" }, "Run a command"));
  const draw = (items) => (items.length ? table(["Name", "Status", "Kind", "Target", "Nodes", "Issued", "By", "Took", "ID"], items.map(row), items.map((run) => run.id)) : nothing());
  page.root.append(h("div.heading", {}, h("h1", {}, "Runs"), filters(page, FILTERS)), pagedList(page, "/runs", filter, draw));
}
