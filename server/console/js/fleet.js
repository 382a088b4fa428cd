// Every node at a glance, trouble first.

import { every, query } from "./api.js";
import { fill, h } from "./dom.js";
import { filters } from "./filters.js";
import { findings } from "./findings.js";
import { count } from "./format.js";
import { gauges, trouble } from "./health.js";
import { empty, labels, nodeLink, problem, prose, status, table, when } from "./parts.js";

const [FIRST_ROWS, MOST_ROWS] = [100, 1000];

/** @param {object} node @returns {import("./dom.js").Child[]} */
const row = (node) => [
  nodeLink(node.name),
  status(node.status),
  trouble(node),
  ...gauges(node),
  labels(node.labels),
  node.facts.address,
  node.status !== "online" && when(node.last_seen_at),
];

/** @param {import("./parts.js").Page} page */
export default function fleet(page) {
  const { root, signal, params, may } = page;
  const [selector, order, limit] = ["selector", "order", "limit"].map((name) => params.get(name));
  const [summary, server, list, refusals] = [h("p.summary"), h("div"), h("div"), h("div")];
  const commandLink = may("operate") && selector && h("a.button", { href: `#/command${query({ target: selector })}` }, "Run on these");
  root.append(h("div.heading", {}, h("h1", {}, "Fleet"), summary, filters(page, { selector: "Selector, such as role=web" }), commandLink), server, list, refusals);

  const sorter = (title, by) => h("a", { href: `#/${query({ selector, order: by })}`, "aria-current": by === order && "true" }, title);
  const headings = [sorter("Name", "name"), "Status", sorter("Trouble", null), sorter("CPU", "cpu"), sorter("Memory", "memory"), sorter("Disk", "disk"), "Labels", "Address", "Last heard"];
  const nothing = () =>
    selector
      ? empty("No node matches", h("p", {}, prose("A selector is a name, a glob, `KEY=VALUE` or `KEY!=VALUE`; a comma means “and”.")), h("a", { href: "#/" }, "Show every node"))
      : empty("No machine has dialled home yet", may("provision") ? h("a.button.primary", { href: "#/add" }, "Add a machine") : "An operator can add one.");

  const refresh = async (get) => {
    const { total, online, revoked, troubled, items } = await get(`/overview${query({ selector, order, limit: limit ?? FIRST_ROWS })}`);
    fill(summary, `${count(total, "node")} · ${online.toLocaleString("en")} online`, revoked > 0 && ` · ${revoked.toLocaleString("en")} revoked`, troubled > 0 && h("span.bad", {}, ` · ${troubled.toLocaleString("en")} in trouble`));
    const more = items.length < MOST_ROWS && h("a", { href: `#/${query({ selector, order, limit: MOST_ROWS })}` }, "Show more");
    const rest = items.length < total && h("p.summary", {}, `The first ${items.length} are shown; filter or sort to reach the others. `, more);
    fill(list, total ? [table(headings, items.map(row), items.map((node) => node.id)), rest] : nothing());
    // A large fleet costs the server more to rank.
    await new Promise((resolve) => setTimeout(resolve, Math.min(total, 10_000)));
  };
  every(signal, 1500, refresh, (message) => fill(list, problem(message)));

  every(signal, 30_000, async (get) => fill(server, findings((await get("/why")).findings, false)), (message) => fill(server, problem(message)));

  const showRefusals = async (get) => {
    const recent = (await get("/refusals?limit=5")).items.filter(({ time }) => Date.now() - Date.parse(time) < 3_600_000);
    const rows = recent.map(({ time, address, message }) => [when(time), address, h("span.detail", {}, prose(message))]);
    fill(refusals, rows.length > 0 && [h("h2", {}, "Machines refused in the last hour"), table(["When", "From", "Why"], rows)]);
  };
  every(signal, 5000, showRefusals, (message) => fill(refusals, problem(message)));
}
