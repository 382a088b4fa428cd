// The top of a run's page: what it is, how it is linked to other runs, and what can be done with it.

import { call, path } from "../api.js";
import { h } from "../dom.js";
import { count, span } from "../format.js";
import { ask, button, nodeLink, problem, prose, runLink, when } from "../parts.js";
import { failedNodes, isOpen, kindOf, runStatus, stands } from "./summary.js";

/** @typedef {import("../types.js").Child} Child */
/** @typedef {import("../types.js").Run} Run */
/** @typedef {import("../types.js").RunProgress} RunProgress */

const MOST_WAITING = 5;

/** @param {Run} run */
function cancel(run) {
  const effect = `Running steps are ended, and the others never start.${run.standing ? " Nodes that join later no longer get this plan." : ""}`;
  ask(`Cancel ${run.name}?`, "Cancel the run", () => call("POST", path`/runs/${run.id}/cancel`), h("p", {}, effect));
}

/** @param {Run} run */
function retry(run) {
  const key = crypto.randomUUID();
  const submit = async () => {
    const { id } = await call("POST", path`/runs/${run.id}/retry`, { body: {}, key });
    location.hash = path`#/runs/${id}`;
  };
  ask(`Retry ${run.name}?`, "Retry", submit,
    h("p", {}, "A new run resumes at the step at which each node stopped. Steps that succeeded are not repeated."),
    run.applied_standing && h("p.warn", {}, run.standing
      ? "The new run takes this one's place as the standing plan."
      : "This was a standing plan. The new run stands again, and sets up every matching node that joins later."));
}

/** @param {Run} run @returns {boolean} */
function canRetry(run) {
  if (run.retried_as || run.retires || run.kind === "dry_run") return false;
  return stands(run) ? failedNodes(run) > 0 : !isOpen(run) && run.status !== "succeeded";
}

/** @param {RunProgress} progress @returns {string} */
function whatRanAgain({ run }) {
  if (!run.nodes) return "No node has begun yet.";
  return `It has work for ${count(run.nodes, "node")}. What had succeeded is not repeated.`;
}

/** @param {RunProgress} progress @param {Map<string, Run>} linked The runs that it names, by ID. @returns {Child} */
function links(progress, linked) {
  const { retry_of, retried_as, next_run, retires, status } = progress.run;
  /** @param {string} id @returns {Child} */
  const other = (id) => {
    const found = linked.get(id);
    return [runLink(id, id), " ", found && runStatus(found)];
  };
  const again = retried_as && linked.get(retried_as);
  return [
    retry_of && h("p.related", {}, "This is a retry of ", other(retry_of), ". ", whatRanAgain(progress)),
    retried_as && h("p.related", {}, "This run was retried as ", other(retried_as), again && `, which has work for ${count(again.nodes, "node")}`, "."),
    next_run && h("p.related", {}, "The retirement continues with another plan's steps in ", other(next_run), "."),
    retires && !next_run && status === "succeeded" && h("p.related", {}, `${retires} has been retired and removed.`),
  ];
}

/** @param {RunProgress} progress @returns {Child} */
function delays({ run, stages, waiting }) {
  const isCancelling = run.status === "cancelling";
  const unconfirmed = stages.reduce((sum, { counts }) => sum + (counts.cancelling ?? 0), 0);
  return [
    isCancelling && h("p.related", {}, `Cancelled: no further step starts. ${count(unconfirmed, "node")} ${unconfirmed === 1 ? "has" : "have"} yet to confirm that the work has stopped.`),
    waiting.slice(0, MOST_WAITING).map(({ node, reason }) =>
      h("p.summary", {}, isCancelling ? "Not yet confirmed by " : "Waiting for ", nodeLink(node), ": ", prose(reason))),
    waiting.length > MOST_WAITING && h("p.summary", {}, "More nodes are held up than are named here."),
  ];
}

/** @param {RunProgress} progress @param {Map<string, Run>} linked @param {boolean} mayAct @returns {Child} */
export function heading(progress, linked, mayAct) {
  const { run } = progress;
  const took = run.finished_at && ` · took ${span(Date.parse(run.finished_at) - Date.parse(run.created_at))}`;
  const isReplacedByRetry = run.retried_as && run.message === `replaced by ${run.retried_as}`;
  return [
    h("div.heading", {}, h("h1", {}, run.name), runStatus(run),
      h("span.summary", {}, `${kindOf(run)} on ${count(run.nodes, "node")} · issued `, when(run.created_at), run.operator && ` by ${run.operator}`, took, " · ", h("code", {}, run.id)),
      h("div.actions", {}, mayAct && [
        canRetry(run) && button("Retry…", () => retry(run)),
        isOpen(run) && run.status !== "cancelling" && button("Cancel…", () => cancel(run)),
      ])),
    h("div", {}, run.message && !isReplacedByRetry && problem(run.message), links(progress, linked), delays(progress)),
  ];
}
