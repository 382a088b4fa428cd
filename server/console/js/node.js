// One node: findings, facts, charts and history.

import { every, path, query } from "./api.js";
import { charts } from "./charts.js";
import { fill, h } from "./dom.js";
import { driftOfNode } from "./drift.js";
import { findings } from "./findings.js";
import { bytes, count, span } from "./format.js";
import { gauges, trouble } from "./health.js";
import { nodeActions } from "./node-actions.js";
import { onChangeOrEvery } from "./pacing.js";
import { labels, pagedList, problem, prose, status, stepLink, table, when } from "./parts.js";
import { timeline } from "./timeline.js";

/** @typedef {import("./dom.js").Child} Child */

// Each range, with the step that thins it to a few hundred points, in seconds.
const RANGES = { "15m": 2, "1h": 10, "6h": 60, "24h": 300, "7d": 1800, "30d": 7200 };

/** @param {object} node @returns {Child} */
function facts(node) {
  const { facts } = node;
  const lines = (all) => all?.length > 0 && all.map((line) => h("div", {}, line));
  const known = {
    Hostname: facts.hostname,
    System: [facts.os, facts.os_version, facts.arch].join(" ").trim(),
    Kernel: facts.kernel,
    Size: facts.cpus && `${count(facts.cpus, "CPU")}, ${bytes(facts.memory)}`,
    Disks: lines(facts.disks?.map((disk) => `${disk.mount} ${bytes(disk.size)} ${disk.filesystem}`)),
    Addresses: lines(facts.addresses),
    "Dials from": node.remote_address,
    "cloud-init": facts.cloud_init?.status,
    Agent: facts.agent_version,
    "Last heard": when(node.last_seen_at),
    Added: when(node.created_at),
    ID: node.id,
  };
  return h("dl", {}, Object.entries(known).map(([name, value]) => value ? [h("dt", {}, name), h("dd", {}, value)] : null));
}

/** @param {object[]} steps @returns {Child} */
function history(steps) {
  if (!steps.length) return h("p.summary", {}, "No step has run here yet.");
  const row = (step) => [
    when(step.started_at),
    [stepLink(step.run, step.node_id, step.number, step.name), step.ran_on && ` (run on ${step.ran_on})`],
    step.run_name !== step.name && step.run_name,
    status(step.outcome),
    step.duration_ms != null && span(step.duration_ms),
    step.message && h("span.detail", {}, prose(step.message)),
  ];
  return table(["Started", "Step", "Of", "Status", "Took", ""], steps.map(row));
}

/** @param {import("./parts.js").Page} page */
export default function node(page) {
  // From here on it goes by its ID, so the page outlasts a rename.
  every(page.signal, 0, async (get) => (show(page, await get(path`/nodes/${page.name}`)), false), (message) => fill(page.root, problem(message)));
}

/** @param {import("./parts.js").Page} page @param {object} node */
function show(page, { id, name }) {
  const { root, signal, params, may } = page;
  const route = path`/nodes/${id}`;
  let [found, why] = [null, null];
  const range = Object.hasOwn(RANGES, params.get("range")) ? params.get("range") : "1h";
  const [top, figures, about, drift] = [h("div"), h("div"), h("div"), h("div")];
  const ranges = Object.keys(RANGES).map((one) => h("a", { href: `#${route}?range=${one}`, "aria-current": one === range && "true" }, one));
  const showsTimeline = params.get("tab") === "timeline";
  const tabs = h("nav.sections", { "aria-label": "About this node" },
    h("a", { href: `#${route}`, "aria-current": !showsTimeline && "true" }, "Overview"),
    h("a", { href: `#${route}?tab=timeline`, "aria-current": showsTimeline && "true" }, "Timeline"),
    h("a", { href: `#/runs${query({ node: id })}` }, "Its runs"),
    h("a", { href: `#/inventory${query({ selector: id })}` }, "Its inventory"));
  root.append(top, tabs, h("div.sides", {},
    showsTimeline ? h("section", {}, h("h2", {}, "From its token to the end of its first plan"), timeline({ ...page, name: id }, route)) : h("section", {},
      drift, h("div.heading", {}, h("h2", {}, "Metrics"), h("nav.tabs", { "aria-label": "Range" }, ranges)),
      figures, h("h2", {}, "History"), pagedList(page, `${route}/steps`, {}, history)),
    h("aside", {}, h("h2", {}, "Facts"), about)));
  const refused = (message) => root.replaceChildren(problem(message));

  const draw = () => {
    if (!found) return;
    document.title = `${found.name} · dialhome`;
    const [listed, closer] = [true, false].map((isListed) => why?.findings.filter(({ code }) => found.trouble.includes(code) === isListed) ?? []);
    const warnings = found.warnings.filter(({ code }) => !found.trouble.includes(code));
    const figures = gauges(found).map((gauge, index) => gauge && h("span.figure", {}, ["CPU", "Memory", "Disk"][index], gauge));
    fill(top,
      h("div.heading", {}, h("h1", {}, found.name), status(found.status), trouble(found), h("div.actions", {}, may("operate") && nodeActions(found))),
      h("div.heading.now", {}, figures, h("span.labels", {}, labels(found.labels))),
      findings(listed, false),
      warnings.map(({ message }) => problem(message)),
      closer.length > 0 && [h("p.summary", {}, "A closer look, which the fleet's list does not take, also finds:"), findings(closer, false)]);
    fill(about, facts(found));
    fill(drift, driftOfNode(found));
  };
  every(signal, 2000, async (get) => {
    // The fleet's own row.
    [found] = (await get(`/fleet${query({ selector: id })}`)).items;
    if (!found) return refused(`${name} has been removed, or is no longer in your scope.`), false;
    draw();
  }, refused);
  // `why` asks the node itself, which may be slow to answer, and the rest must not wait for that.
  const isDue = onChangeOrEvery(30_000);
  every(signal, 250, async (get) => {
    if (!found || !isDue(`${found.status} ${found.trouble}`)) return;
    why = await get(`${route}/why`);
    draw();
  }, refused);

  if (showsTimeline) return;
  every(signal, 5000, async (get) => {
    const samples = [];
    let after;
    do {
      const { items, next } = await get(`${route}/metrics${query({ since: range, step: `${RANGES[range]}s`, limit: 1000, after })}`);
      samples.push(...items);
      after = next;
    } while (after);
    fill(figures, charts(samples, (await get(`${route}/steps?limit=200`)).items, Date.now(), RANGES[range] * 1000));
  }, refused);
}
