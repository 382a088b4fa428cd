// One step on one node: its command and output, its findings, and the machine's charts.

import { every, path, query } from "../api.js";
import { charts } from "../charts.js";
import { fill, h } from "../dom.js";
import { findings } from "../findings.js";
import { bytes, span } from "../format.js";
import { onChangeOrEvery } from "../pacing.js";
import { nodeLink, nodeLinkById, problem, prose, status, stepLink, tone } from "../parts.js";
import { Log } from "./log.js";
import { isOpen, outcomeWords } from "./summary.js";

/** @typedef {import("../types.js").Child} Child */
/** @typedef {import("../types.js").Get} Get */
/** @typedef {import("../types.js").Run} Run */
/** @typedef {import("../types.js").Step} Step */

/** Samples from a step's last moments come after its result, and can change the findings. */
export const SETTLING_MS = 20_000;
const HELD_UP_MS = 5000;

/** @param {Step} step @returns {string} */
function account({ duration_ms, exit_code, attempts, usage }) {
  const parts = [
    duration_ms != null && span(duration_ms),
    exit_code != null && `exit ${exit_code}`,
    attempts > 1 && `${attempts} attempts`,
    usage?.cpu_ms != null && `${span(usage.cpu_ms)} of CPU`,
    usage?.peak_memory_bytes && `${bytes(usage.peak_memory_bytes)} at most`,
  ];
  return parts.filter(Boolean).join(" · ");
}

/** @param {Step} step @param {Step[]} all The node's. @param {Run} run @param {(node: string, number: number) => void} choose @returns {Child} */
function heading(step, all, run, choose) {
  const { outcome = "unknown" } = step;
  const options = all.map((one) => h("option", { value: one.number, selected: one === step }, `${one.number} ${one.name}: ${outcomeWords(one.outcome, run)}`));
  const onchange = (/** @type {Event} */ { target }) => choose(step.node_id, Number(/** @type {HTMLSelectElement} */ (target).value));
  const message = outcome === "not_repeated" && run.retry_of
    ? ["This step was not repeated. ", stepLink(run.retry_of, step.node_id, step.number, "The earlier run"), " has its output."]
    : prose(step.message);
  return [
    h("div.heading", {},
      h("h2", {}, step.name, step.ran_on ? " for " : " on ", nodeLinkById(step.node, step.node_id), step.ran_on && [", run on ", nodeLink(step.ran_on)]),
      outcome === "changed" || outcome === "tolerated" || outcome === "same" ? h(`span.status.${tone(outcome)}`, {}, outcomeWords(outcome, run)) : status(outcome),
      h("span.summary", {}, account(step)),
      all.length > 1 && h("select.picker", { name: "step", "aria-label": `The steps of ${step.node}`, onchange }, options)),
    step.message && h("p", {}, message),
  ];
}

/** @param {import("../types.js").Diagnosis} why Of the step's node. @param {Step} step @returns {Child} */
function explanation(why, { number, node, ran_on }) {
  const isOwn = (/** @type {{number: number}} */ other) => other.number === number;
  const failure = why.failures.find(isOwn);
  const own = why.findings.filter(({ step, nodes }) => (step ?? number) === number && nodes.some((name) => name === node || name === ran_on));
  /** @param {string} title @param {string[] | undefined} lines @returns {Child} */
  const list = (title, lines) => Boolean(lines?.length) && h("div.observed", {}, h("strong", {}, title), h("p.evidence", {}, lines?.join("\n")));
  return [
    findings(own, false),
    list("Its processes now", why.running?.find(isOwn)?.waits),
    list("Its processes at the timeout", failure?.waits),
    list("Ruled out", failure?.ruled_out),
    failure && !own.length && h("p.summary", {}, "No cause was found. ", failure.machine),
  ];
}

/** @param {import("../types.js").StepCommand} answer @returns {Child} */
function commandBox({ command }) {
  if (!command) return null;
  // Each argument must be told from the next.
  const quoted = (/** @type {string} */ word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  return h("pre.command", { tabindex: 0, "aria-label": "Command" }, typeof command === "string" ? command.trimEnd() : command.map(quoted).join(" "));
}

/** @param {Get} get @param {string} route The run's. @param {string} node @returns {Promise<Step[]>} */
async function stepsOf(get, route, node) {
  const all = [];
  for (let after = ""; after !== null; ) {
    const { items, next } = await get(`${route}/steps${query({ node, after, limit: 1000 })}`);
    all.push(...items);
    after = next;
  }
  return all;
}

/**
 * @param {import("../types.js").Page} page Its root is the step's own part.
 * @param {Run} run
 * @param {{node: string, number: number}} which
 * @param {(node: string, number: number) => void} choose
 */
export function showStep({ root, signal, may }, run, { node, number }, choose) {
  const route = path`/runs/${run.id}`;
  const [top, command, causes, output, figures] = [h("div"), h("div"), h("div"), h("div"), h("div")];
  const wasPicking = root.contains(document.activeElement) && document.activeElement?.matches("select");
  root.replaceChildren(top, causes, command, output, figures);
  /** @param {string} message */
  const refused = (message) => fill(top, problem(message));
  /** @type {Step | undefined} */
  let step;
  /** @type {Log | undefined} */
  let log;

  /** Once the step is known. */
  function watchDetails() {
    const isSettling = () => !step?.finished_at || Date.now() - Date.parse(step.finished_at) < SETTLING_MS;
    const isDue = onChangeOrEvery(15_000);
    every(signal, 1500, async (get) => {
      const now = step;
      if (!now) return true;
      const goesOn = isOpen(now) || (now.finished_at != null && isSettling());
      // Only a step that is running makes its node look.
      const needsCause = now.status === "running" ? Date.now() - Date.parse(now.started_at ?? "") > HELD_UP_MS && isDue("") : tone(now.status) === "bad";
      if (needsCause) fill(causes, explanation(await get(`${route}/why${query({ node })}`), now));
      else if (now.status !== "running") fill(causes);
      const samples = now.started_at ? (await get(`${route}/metrics${query({ node, step: number })}`)).items : [];
      // One sample makes no line.
      fill(figures, samples.length > 1 && charts(samples, [now]));
      return goesOn;
    }, refused);
    if (!may("operate")) return;
    every(signal, 0, async (get) => {
      fill(command, commandBox(await get(`${route}/command?step=${number}`)));
      return false;
    }, refused);
  }

  let askedAt = 0;
  let isWhole = false;
  every(signal, 350, async (get) => {
    // Later steps go on after this one, and a failure may bring `on_failure` steps.
    if (Date.now() - askedAt > (step && !isOpen(step) ? 3000 : 700)) {
      const all = await stepsOf(get, route, node);
      askedAt = Date.now();
      step = all.find((one) => one.number === number);
      if (!step) {
        refused(`The run has no step ${number} for that node.`);
        return false;
      }
      fill(top, heading(step, all, run, choose));
    }
    if (!step) return true;
    if (!log) {
      log = new Log(route, step);
      if (wasPicking) top.querySelector("select")?.focus();
      watchDetails();
    }
    const hasOutput = step.attempts > 0 || step.output_bytes > 0 || step.status === "running";
    if (hasOutput && !output.firstChild) output.append(log.element);
    if (hasOutput && (!isWhole || log.hasRequest)) {
      await log.update(get, step, isOpen(step));
      isWhole = !isOpen(step);
    }
    return true;
  }, refused);
}
