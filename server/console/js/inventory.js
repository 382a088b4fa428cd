// Packages, services and ports, each with the nodes that have it.

import { every, query } from "./api.js";
import { fill, h } from "./dom.js";
import { addressWith, filters, valuesOf } from "./filters.js";
import { count } from "./format.js";
import { empty, nodeLink, problem, prose, status, table } from "./parts.js";

/** @typedef {import("./types.js").Child} Child */
/** @typedef {import("./types.js").InventoryItem} Item */
/** @typedef {{headings: string[], cells: (item: Item) => Child[]}} Kind */

/** The most that one answer of the API has. */
const MOST_ITEMS = 20_000;
const MOST_ROWS = 1000;
const MOST_NAMES = 3;
const FIELDS = { name: "Name, such as openssl*", selector: "Selector, such as role=web" };

/** @type {Record<string, Kind>} */
const KINDS = {
  packages: { headings: ["Package", "Version", "Architecture"], cells: ({ name, version, arch }) => [name, version, arch] },
  services: { headings: ["Service", "State", "At boot"], cells: ({ name, state, enabled }) => [name, state && status(state), enabled] },
  ports: { headings: ["Port", "Address", "Program"], cells: ({ name, protocol, address, port }) => [`${port}/${protocol}`, address, name] },
};

/** Alike items share a row, so the odd node out shows. @param {Item[]} items @returns {Item[][]} */
function grouped(items) {
  const groups = [...Map.groupBy(items, (item) => JSON.stringify({ ...item, node: "" })).values()];
  return groups.sort(([one, ...more], [other, ...rest]) => (one.port ?? 0) - (other.port ?? 0) || one.name.localeCompare(other.name) || rest.length - more.length);
}

/** @param {Item[]} group @returns {Child} */
const holders = (group) =>
  h("span.names", {}, group.slice(0, MOST_NAMES).map(({ node }) => nodeLink(node)), group.length > MOST_NAMES && h("span.quiet", {}, `and ${group.length - MOST_NAMES} more`));

/** @param {Kind} kind @param {import("./types.js").InventoryPage} answer @param {boolean} isLater Whether it is a later page. @returns {Child} */
function draw({ headings, cells }, { items, next, gaps }, isLater) {
  const groups = grouped(items);
  const rows = groups.slice(0, MOST_ROWS).map((group) => [...cells(group[0]), group.length, holders(group)]);
  const range = items.length > 0 && `These counts cover only the nodes from ${items[0].node} to ${items.at(-1)?.node}, and a node at either end only in part. Give a name to count across the whole fleet. `;
  return [
    (next || isLater) && h("p.warn", {}, range, next && h("a", { href: addressWith({ after: next }) }, "Next nodes")),
    [...Map.groupBy(gaps, ({ reason }) => reason)].slice(0, MOST_NAMES).map(([reason, all]) =>
      h("p.warn", {}, all.length > 1 ? `${all[0].node} and ${count(all.length - 1, "more node")}` : all[0].node, ": ", prose(reason))),
    rows.length ? table([...headings, "Nodes", "On"], rows) : empty("Nothing matches", h("p", {}, prose("A name must match whole. Use `*` for the rest, as in `*ssl*`."))),
    groups.length > rows.length && h("p.summary", {}, `The first ${rows.length} of ${groups.length} are shown; give a name to reach the others.`),
  ];
}

/** @param {import("./types.js").Page} page */
export default function inventory(page) {
  const { root, signal, params } = page;
  const chosen = Object.keys(KINDS).find((kind) => kind === params.get("kind")) ?? "packages";
  const tabs = Object.keys(KINDS).map((kind) => h("a", { href: addressWith({ kind, name: null, after: null }), "aria-current": kind === chosen && "true" }, kind));
  const list = h("div");
  root.append(h("div.heading", {}, h("h1", {}, "Inventory"), h("nav", { "aria-label": "Kind" }, tabs), filters(page, FIELDS)), list);
  const route = `/inventory/${chosen}${query({ ...valuesOf(page, FIELDS), after: params.get("after"), limit: MOST_ITEMS })}`;
  // An answer may be megabytes, and nodes report only hourly and after a plan.
  every(signal, 30_000, async (get) => fill(list, draw(KINDS[chosen], await get(route), params.has("after"))), (message) => fill(list, problem(message)));
}
