// The audit log.

import { h } from "./dom.js";
import { filters, valuesOf } from "./filters.js";
import { clock } from "./format.js";
import { empty, nodeLink, pagedList, runLink, table } from "./parts.js";

const FILTERS = {
  search: "Text",
  operator: "Operator",
  node: "Node",
  action: {
    "": "Any action", run: "Runs", schedule: "Schedules", session: "Shells and forwards", copy: "Copies", secret: "Secrets",
    node: "Nodes", token: "Tokens", operator: "Operators and single sign-on", console: "Console sessions", refused: "Refusals",
  },
  since: { "": "Any time", "1h": "Last hour", "24h": "Last day", "7d": "Last week", "30d": "Last 30 days" },
};

/** The summary may quote a command, so its backquotes stay. @param {object} entry @returns {import("./dom.js").Child[]} */
const row = ({ time, address, action, node, run, summary }) => [
  h("time", { title: time }, clock(time)),
  h("span.detail.sentence", {}, summary),
  node && nodeLink(node),
  run && runLink(run, run),
  address,
  h(action.startsWith("refused") ? "code.bad" : "code.quiet", {}, action),
];

/** @param {import("./parts.js").Page} page */
export default function audit(page) {
  const draw = (items) =>
    items.length
      ? table(["When", "What", "Node", "Run", "From", "Action"], items.map(row))
      : empty("No entry matches", h("a", { href: "#/audit" }, "Show every entry"));
  page.root.append(h("div.heading", {}, h("h1", {}, "Audit log"), filters(page, FILTERS)), pagedList(page, "/audit", valuesOf(page, FILTERS), draw));
}
