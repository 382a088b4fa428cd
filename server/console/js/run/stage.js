// One stage of a run: its progress as a bar, its findings, and a row for each of its first nodes.

import { h } from "../dom.js";
import { addressWith } from "../filters.js";
import { findingBox, findings, nodeLinks } from "../findings.js";
import { count, words } from "../format.js";
import { button, prose, status, tone } from "../parts.js";
import { outcomeWords, stageStatus } from "./summary.js";

/** @typedef {import("../types.js").Child} Child */
/** @typedef {import("../types.js").Finding} Finding */
/** @typedef {import("../types.js").Stage} Stage */
/** @typedef {import("../types.js").StageProgress} StageProgress */

/**
 * @typedef {object} View What the page shows besides the stage itself.
 * @property {import("../types.js").Run} run
 * @property {{node: string, number: number} | null} open The step whose output is shown.
 * @property {(node: string, number: number) => void} choose
 * @property {(stage: string) => void} toggle
 * @property {(() => void) | null} showMore
 * @property {number} limit How many nodes of each stage were asked for.
 * @property {(finding: Finding) => string[]} ownersOf
 * @property {string | null} state The state that the nodes are filtered by.
 */

/** Colour alone would hide these from some readers. @type {Record<string, string>} */
const MARKS = { failed: "✕", timed_out: "✕", interrupted: "✕", tolerated: "!", differs: "≠", no_way_to_tell: "?", changed: "•" };

/** One failure among a thousand nodes must still show. @param {StageProgress["counts"]} counts @returns {Child} */
function bar(counts) {
  const least = Object.values(counts).reduce((sum, nodes) => sum + nodes, 0) / 50;
  let start = 0;
  const parts = Object.entries(counts).map(([state, nodes]) => {
    const box = { x: start, width: Math.max(nodes, least), height: 1 };
    start += box.width;
    return h(`rect.${tone(state)}`, box);
  });
  return start > 0 && h("svg.bar", { viewBox: `0 0 ${start} 1`, preserveAspectRatio: "none", "aria-hidden": "true" }, parts);
}

/** Each also filters the nodes. @param {StageProgress["counts"]} counts @param {View} view @returns {Child} */
const tallies = (counts, { state: chosen }) =>
  Object.entries(counts).map(([state, nodes]) =>
    h(`a.tally.${tone(state)}`, { href: addressWith({ status: state === chosen ? null : state, node: null, step: null }), "aria-current": state === chosen && "true" },
      `${nodes.toLocaleString("en")} ${words(state)}`));

/** @param {import("../types.js").NodeProgress} node @param {Stage} stage @param {string[]} names Of its steps. @param {View} view @returns {Child} */
function row({ state, step, outcomes, on_failure }, stage, names, { run, open, choose }) {
  const isOpenNode = open?.node === step.node_id;
  const marks = [...outcomes, ...on_failure].map((outcome, index) => {
    const number = stage.first_step + index;
    const label = `${number} ${names[index]} on ${step.node}: ${outcomeWords(outcome, run)}`;
    const about = { type: "button", title: label, "aria-label": label, "aria-pressed": String(isOpenNode && open.number === number) };
    // The row's own button and the step list serve the keyboard, which would otherwise stop at every square.
    return h(`button.mark.${tone(outcome)}`, { ...about, tabindex: -1, onclick: () => choose(step.node_id, number) }, MARKS[outcome]);
  });
  const isTelling = !["succeeded", "pending", "skipped"].includes(state);
  const resumed = outcomes.lastIndexOf("not_repeated") + 1;
  return h("li", { "data-key": step.node_id, "aria-current": isOpenNode && open.number >= stage.first_step && open.number < stage.first_step + stage.steps + stage.on_failure && "true" },
    h("button.node", { type: "button", title: step.node, onclick: () => choose(step.node_id, step.number) }, step.node),
    status(state),
    h("span.marks", {}, marks),
    isTelling && h("span.reached", {}, `${step.number} ${step.name}`, step.ran_on && ` (run on ${step.ran_on})`),
    on_failure.length > 0 && h("span.reached", {}, "on_failure: ", status(on_failure.find((one) => ["bad", "busy"].includes(tone(one)) || one === "pending") ?? "succeeded")),
    resumed > 0 && h("span.reached", {}, `Ran again from step ${stage.first_step + resumed}`));
}

/** A step's own evidence is beside its output, so here it only says where to look. @param {Finding} finding @param {View} view @returns {Child} */
function brief(finding, { choose, ownersOf }) {
  const { step, nodes } = finding;
  if (!step || !nodes.length) return findings([finding], true);
  return findingBox(finding, h("div.names", {}, button(`Step ${step}`, () => choose(ownersOf(finding)[0], step)), nodeLinks(nodes)));
}

/**
 * @param {Stage} stage
 * @param {StageProgress} progress
 * @param {Finding[]} found The stage's own.
 * @param {boolean} isUnfolded Whether its nodes are listed.
 * @param {View} view
 * @returns {Child}
 */
export function stageCard(stage, progress, found, isUnfolded, view) {
  const { counts, matching, nodes, steps } = progress;
  const hasSeveral = view.run.stages.length > 1;
  const fold = h("button.fold", { type: "button", "aria-expanded": String(isUnfolded), onclick: () => view.toggle(stage.name) }, stage.name);
  return h("section.stage", { "data-key": stage.name },
    h("div.heading", {}, hasSeveral && [h("h2", {}, fold), stageStatus(stage, progress)],
      h("span.summary", {}, h("code", {}, stage.target), ` · ${count(stage.steps, "step")}`), h("span.tallies", {}, tallies(counts, view))),
    h("div", {}, bar(counts), stage.message && stage.message !== view.run.message && h("p.summary", {}, prose(stage.message))),
    h("div", {}, found.map((finding) => brief(finding, view))),
    isUnfolded && [
      h("ul.nodes", {}, nodes.map((node) => row(node, stage, steps, view))),
      stage.nodes > 0 && !matching && h("p.summary", {}, "No node of this stage passes the filter."),
      matching > nodes.length && h("p.summary", {}, `${nodes.length} of ${count(matching, "node")} are shown, failures first. `,
        view.showMore && nodes.length === view.limit ? button("Show more", view.showMore) : "Filter to reach the others."),
    ]);
}
