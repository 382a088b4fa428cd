// The plans that are applied or checked again and again.

import { call, path, query } from "./api.js";
import { h } from "./dom.js";
import { ask, button, empty, pagedList, prose, runLink, status, table, when } from "./parts.js";

/** @typedef {import("./types.js").Schedule} Schedule */

/** @param {Schedule} schedule */
function remove({ name, kind }) {
  ask(`Remove the schedule of ${name}?`, "Remove", () => call("DELETE", path`/schedules/${name}` + query({ kind })),
    h("p", {}, `The plan is no longer ${kind === "drift" ? "checked" : "applied"} by itself. A run that has begun continues.`));
}

/** @param {Schedule} schedule @param {boolean} mayRemove @returns {import("./types.js").Child[]} */
function row(schedule, mayRemove) {
  const { name, kind, every, cron, zone, message, operator, next_at, last_run, last_status, last_differs, last_could_not_tell } = schedule;
  return [
    name,
    kind === "drift" ? "check for drift" : "apply",
    every ? `every ${every}` : [h("code", {}, cron), ` in ${zone}`],
    [status(schedule.status), message && h("span.detail", {}, prose(message))],
    last_run && last_status && runLink(last_run, status(last_differs ? "differs" : last_could_not_tell && last_status === "succeeded" ? "could_not_tell" : last_status)),
    next_at && when(next_at),
    operator,
    mayRemove && button("Remove…", () => remove(schedule)),
  ];
}

/** @param {import("./types.js").Page} page */
export default function schedules(page) {
  const headings = ["Plan", "Does", "When", "Status", "Last run", "Next", "Made by", ""];
  /** @param {Schedule[]} items @returns {import("./types.js").Child} */
  const draw = (items) =>
    items.length
      ? table(headings, items.map((one) => row(one, page.may("operate"))), items.map(({ kind, name }) => `${kind} ${name}`))
      : empty("Nothing is scheduled", h("p", {}, prose("`dialhome apply PLAN --every 30m` applies a plan again and again. `dialhome drift` takes the same flag.")));
  page.root.append(h("h1", {}, "Schedules"), pagedList(page, "/schedules", {}, draw));
}
