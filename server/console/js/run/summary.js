// The words for a run, a stage and a step, wherever they are shown.

import { h } from "../dom.js";
import { count, words } from "../format.js";
import { status } from "../parts.js";

/** @typedef {import("../types.js").Child} Child */
/** @typedef {import("../types.js").Run} Run */
/** @typedef {import("../types.js").Stage} Stage */
/** @typedef {import("../types.js").Step} Step */

/** @param {{status: string}} thing A run or a step. @returns {boolean} */
export const isOpen = ({ status }) => ["pending", "running", "cancelling"].includes(status);

/** @param {Run} run @returns {number} */
export const failedNodes = (run) => run.stages.reduce((sum, { failed }) => sum + failed, 0);

/** Whether it has done its first nodes, and takes in those that come later. @param {Run} run @returns {boolean} */
export const stands = (run) => run.standing && run.result != null && run.status !== "cancelling";

/** @param {Run} run @returns {string} */
export function kindOf({ applied_standing, drift, retires, scheduled, kind }) {
  if (retires) return "retirement";
  return `${scheduled ? "scheduled " : ""}${applied_standing ? "standing " : ""}${drift ? "drift check" : words(kind)}`;
}

/** @param {Run} run @returns {string} */
export const targetsOf = (run) => [...new Set(run.stages.map(({ target }) => target))].join("; ");

/** The status of a standing plan says nothing of the nodes that came later. @param {Run} run @returns {Child} */
export function runStatus(run) {
  const failed = failedNodes(run);
  if (stands(run)) return failed ? h("span.status.bad", {}, `standing, ${failed} failed`) : status("standing");
  if (run.status !== "succeeded") return status(run.status);
  return failed ? h("span.status.bad", {}, `ended, ${failed} failed`) : status(run.differs ? "differs" : run.could_not_tell ? "could_not_tell" : "succeeded");
}

/** @param {Stage} stage @param {import("../types.js").StageProgress} progress @returns {Child} */
export function stageStatus(stage, { counts }) {
  if (counts.cancelling) return status("cancelling");
  if (stage.status === "skipped") return status("not_started");
  if (stage.status === "pending" && stage.message) return status("waiting");
  if (stage.status !== "succeeded") return status(stage.status);
  return stage.failed ? h("span.status.bad", {}, `${count(stage.failed, "node")} failed`) : status(["differs", "could_not_tell"].find((state) => counts[state]) ?? "succeeded");
}

/** @param {Step["outcome"]} outcome @param {Run} run @returns {string} */
export function outcomeWords(outcome = "unknown", run) {
  if (outcome === "tolerated") return run.drift ? "could not be compared" : "failed, tolerated";
  if (outcome === "changed" && run.kind === "dry_run") return "would change";
  return outcome === "same" ? "no difference" : words(outcome);
}
