// One run: its stages and nodes beside the step that most needs a look.

import { every, path, query } from "../api.js";
import { fill, h } from "../dom.js";
import { addressWith, filters, valuesOf } from "../filters.js";
import { findings } from "../findings.js";
import { words } from "../format.js";
import { onChangeOrEvery } from "../pacing.js";
import { problem } from "../parts.js";
import { heading } from "./heading.js";
import { stageCard } from "./stage.js";
import { SETTLING_MS, showStep } from "./step.js";
import { isOpen, stands } from "./summary.js";

/** @typedef {import("../types.js").Diagnosis} Diagnosis */
/** @typedef {import("../types.js").Finding} Finding */
/** @typedef {import("../types.js").Run} Run */
/** @typedef {import("../types.js").RunProgress} RunProgress */
/** @typedef {{node: string, number: number}} Choice */

const [FIRST_ROWS, MOST_ROWS] = [50, 1000];
/** Those that most need a look come first. */
const STATES = ["failed", "timed_out", "interrupted", "differs", "could_not_tell", "cancelling", "running", "pending", "cancelled", "skipped", "succeeded"];
const FIELDS = {
  search: "Node name",
  status: { "": "Any status", ...Object.fromEntries(STATES.map((state) => [state, words(state)])) },
};

/**
 * The step that has stopped the run, or else the one at work. It stays with a node while no other is more urgent.
 * @param {RunProgress} progress
 * @param {string | undefined} shown A node's ID.
 * @returns {Choice | null}
 */
function mostTelling({ stages }, shown) {
  const urgency = (/** @type {import("../types.js").NodeProgress} */ { state }) => Math.max(2, STATES.indexOf(state));
  // Failures that an earlier stage allowed come before the one that has halted the run.
  const rows = stages.toReversed().flatMap(({ nodes }) => nodes);
  const least = Math.min(...rows.map(urgency));
  const urgent = rows.filter((row) => urgency(row) === least);
  const row = urgent.find(({ step }) => step.node_id === shown && step.stage === urgent[0].step.stage) ?? urgent[0];
  return row ? { node: row.step.node_id, number: row.step.number } : null;
}

/**
 * The nodes whose step a finding explains. That of a `run_on` step names the node that ran it.
 * @param {Finding} finding
 * @param {{node: string, number: number, ran_on?: string | null}[]} steps Those that have failed or are running.
 * @returns {string[]}
 */
const ownersAmong = ({ step, nodes }, steps) =>
  nodes.flatMap((name) => {
    const owners = steps.filter(({ number, ran_on }) => number === step && ran_on === name).map(({ node }) => node);
    return owners.length ? owners : [name];
  });

/** A tolerated failure has stopped nothing, so its cause shows only with its step. @param {Diagnosis} why @returns {Finding[]} */
function causesThatMatter({ findings, failures }) {
  const isTolerated = (/** @type {Finding} */ finding) =>
    finding.nodes.length > 0 && ownersAmong(finding, failures).every((name) => failures.some(({ node, number, tolerated }) => tolerated && node === name && number === finding.step));
  return findings.filter((finding) => !isTolerated(finding));
}

/** @param {import("../types.js").Page} page */
export default function runPage(page) {
  const { root, signal, params, may } = page;
  let route = path`/runs/${page.name}`;
  const [top, stages, detail] = [h("div"), h("div"), h("section.step")];
  const filter = filters(page, FIELDS, ["node", "step"]);
  root.append(top, h("div.run", {}, h("div", {}, filter, stages), detail));

  /** @type {RunProgress | undefined} */
  let progress;
  /** @type {Diagnosis} */
  let why = { summary: "", findings: [], failures: [] };
  /** @type {Map<string, Run>} */
  const linked = new Map();
  /** The stages that the reader has folded or unfolded. @type {Map<string, boolean>} */
  const unfolded = new Map();
  /** @type {Choice | null} */
  let chosen = params.has("node") ? { node: params.get("node") ?? "", number: Number(params.get("step")) } : null;
  /** @type {Choice | null} */
  let open = null;
  let leavingStep = new AbortController();
  let limit = FIRST_ROWS;

  /** @param {string} node A name or an ID. @param {number} number */
  function choose(node, number) {
    chosen = { node, number };
    history.replaceState(null, "", addressWith({ node, step: number }));
    draw();
    // On a narrow screen the step is below every stage.
    if (detail.offsetLeft <= stages.offsetLeft) detail.scrollIntoView();
  }

  /** @param {RunProgress} now */
  function followStep(now) {
    const rows = now.stages.flatMap(({ nodes }) => nodes);
    const id = rows.find(({ step }) => step.node === chosen?.node)?.step.node_id;
    const wanted = chosen ? { ...chosen, node: id ?? chosen.node } : mostTelling(now, open?.node);
    if (!wanted || (wanted.node === open?.node && wanted.number === open.number)) return;
    leavingStep.abort();
    leavingStep = new AbortController();
    open = wanted;
    showStep({ ...page, root: detail, signal: AbortSignal.any([signal, leavingStep.signal]) }, now.run, wanted, choose);
  }

  function draw() {
    if (!progress) return;
    const { run } = progress;
    followStep(progress);
    const reached = progress.stages.flatMap(({ nodes }) => nodes).map(({ step }) => step);
    const openName = reached.find(({ node_id }) => node_id === open?.node)?.node;
    const ownersOf = (/** @type {Finding} */ finding) => ownersAmong(finding, [...why.failures, ...reached]);
    const elsewhere = causesThatMatter(why).filter((one) => one.step !== open?.number || ownersOf(one).some((node) => node !== openName));
    const isOfStage = (/** @type {Finding} */ { stage }, /** @type {string} */ name) => run.stages.length === 1 || stage === name;
    fill(top, heading(progress, linked, may("operate")), findings(run.stages.length > 1 ? elsewhere.filter(({ stage }) => !stage) : [], true));
    filter.hidden = run.nodes < 2 && !params.has("status") && !params.has("search");
    const cards = progress.stages.map((own, index) => {
      const stage = run.stages[index];
      const isDone = stage.status === "succeeded" && own.counts.succeeded === stage.nodes;
      const isUnfolded = unfolded.get(stage.name) ?? (run.stages.length < 4 || !isDone || params.has("search") || params.has("status"));
      /** @param {string} name */
      const toggle = (name) => {
        unfolded.set(name, !isUnfolded);
        draw();
      };
      const view = { run, open, choose, toggle, ownersOf, limit, showMore: limit < MOST_ROWS ? showMore : null, state: params.get("status") };
      return stageCard(stage, own, elsewhere.filter((one) => isOfStage(one, stage.name)), isUnfolded, view);
    });
    fill(stages, cards);
  }

  /** @param {import("../types.js").Get} get @returns {Promise<number>} How long until the next look. */
  async function refresh(get) {
    /** @type {RunProgress} */
    const now = await get(`${route}/progress${query({ ...valuesOf(page, FIELDS), limit })}`);
    const { run } = now;
    // `last` or the start of an ID may come to mean another run.
    route = path`/runs/${run.id}`;
    for (const id of [run.retry_of, run.retried_as, run.next_run]) {
      // An earlier run may have been pruned.
      const found = id && (await get(path`/runs/${id}`).catch(() => null));
      if (found) linked.set(found.id, found);
    }
    const isFirst = !progress;
    progress = now;
    if (isFirst) watchCauses();
    draw();
    return (isOpen(run) && !stands(run) ? 300 : 2000) + Math.min(run.nodes, 5000);
  }

  /** @param {string} message */
  const refused = (message) => root.replaceChildren(problem(message));
  let watching = new AbortController();
  function watch() {
    watching.abort();
    watching = new AbortController();
    every(AbortSignal.any([signal, watching.signal]), 0, refresh, refused);
  }

  function showMore() {
    limit = Math.min(MOST_ROWS, limit * 4);
    watch();
  }

  function watchCauses() {
    const isDue = onChangeOrEvery(10_000);
    every(signal, 1000, async (get) => {
      if (!progress) return true;
      const { run, waiting } = progress;
      const isLast = run.finished_at != null && Date.now() - Date.parse(run.finished_at) > SETTLING_MS;
      const state = JSON.stringify([run.status, run.stages.map(({ failed, message }) => [failed, message]), waiting.length, isLast]);
      if (!isDue(state)) return true;
      why = await get(`${route}/why`);
      draw();
      return !isLast;
    }, refused);
  }

  watch();
}
