// The list of runs.

import { path } from "./api.js";
import { h } from "./dom.js";
import { span, words } from "./format.js";
import { empty, pagedList, prose, status, table, when } from "./parts.js";

/** @param {object} run @returns {import("./dom.js").Child[]} */
const row = (run) => [
  h("a", { href: path`#/runs/${run.id}` }, run.name),
  status(run.status),
  run.standing ? "standing plan" : run.drift ? "drift check" : words(run.kind),
  run.target,
  run.nodes,
  when(run.created_at),
  run.finished_at && span(Date.parse(run.finished_at) - Date.parse(run.created_at)),
  h("code", {}, run.id),
];

/** @param {import("./parts.js").Page} page */
export default function runs(page) {
  const nothing = () => empty("Nothing has run yet",
    h("p", {}, prose("`dialhome apply plan.yaml` applies a plan.")),
    page.may("operate") && h("a.button.primary", { href: "#/command" }, "Run a command"));
  const draw = (items) => (items.length ? table(["Name", "Status", "Kind", "Target", "Nodes", "Issued", "Took", "ID"], items.map(row), items.map((run) => run.id)) : nothing());
  page.root.append(h("h1", {}, "Runs"), pagedList(page, "/runs", {}, draw));
}
