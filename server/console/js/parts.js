// What several pages show: tables, statuses, findings, forms.

import { every, path, query } from "./api.js";
import { fill, h } from "./dom.js";
import { fromNow, words } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./types.js").Page} Page */

const TONES = {
  good: ["online", "succeeded", "active", "changed", "same", "standing"],
  bad: ["failed", "timed_out", "interrupted", "offline", "differs", "failing", "restarting"],
  busy: ["running", "cancelling"],
  warn: ["expected", "unapproved", "tolerated", "waiting", "no_way_to_tell", "could_not_tell"],
};

/** @param {string} state @returns {string} */
export const tone = (state) => Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "quiet";
/** @param {string} state @returns {Child} */
export const status = (state) => h(`span.status.${tone(state)}`, {}, words(state));
/** @param {string | null} time @returns {Child} */
export const when = (time) => (time ? h("time", { title: time }, fromNow(time)) : "never");
/** A name may pass to another machine, so what is about the past links by ID. @param {string} name @param {string} id @returns {Child} */
export const nodeLinkById = (name, id) => h("a", { href: path`#/nodes/${id}`, title: name }, name);
/** @param {string} name @returns {Child} */
export const nodeLink = (name) => h("a", { href: path`#/nodes/${name}`, title: name }, name);
/** @param {string} id @param {Child} label @returns {Child} */
export const runLink = (id, label) => h("a", { href: path`#/runs/${id}`, title: typeof label === "string" && label }, label);
/** @param {string} run @param {string} node @param {number} step @param {string} label @returns {Child} */
export const stepLink = (run, node, step, label) => h("a", { href: path`#/runs/${run}?node=${node}&step=${step}`, title: label }, label);
/** @param {string} message @returns {Child} */
export const problem = (message) => h("p.problem", { role: "alert" }, prose(message));
/** @param {string} title @param {...Child} advice @returns {Child} */
export const empty = (title, ...advice) => h("div.empty", {}, h("h2", {}, title), advice);
/** @param {string} label @param {() => void} onclick @returns {Child} */
export const button = (label, onclick) => h("button", { type: "button", "data-key": label, onclick }, label);

/** The server's messages put commands in backquotes. @param {string} text @returns {Child} */
export const prose = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));

/** @param {Record<string, string>} all @returns {Child} */
export const labels = (all) =>
  Object.entries(all).map(([key, value]) => h("a.label", { href: `#/${query({ selector: `${key}=${value}` })}` }, `${key}=${value}`));

/** @param {Child[]} headings @param {Child[][]} rows @param {string[]} keys What each row stands for. @returns {Child} */
export function table(headings, rows, keys = []) {
  const head = h("thead", {}, h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading))));
  // A narrow screen has no room for columns, so there each cell says what it is.
  const labelOf = (column) => headings[column]?.textContent ?? headings[column];
  const body = rows.map((row, index) => h("tr", { "data-key": keys[index] }, row.map((cell, column) => h("td", { "data-label": labelOf(column) }, cell))));
  return h("div.scroll", {}, h("table", {}, head, h("tbody", {}, body)));
}

/** @param {string} label @param {HTMLElement} input @param {string} [hint] @returns {Child} */
export const field = (label, input, hint) => h("label.field", {}, h("span", {}, label), input, hint && h("small", {}, prose(hint)));
/** @param {string} name @param {object} attributes @returns {HTMLElement} */
export const input = (name, attributes = {}) => h("input", { name, spellcheck: "false", autocomplete: "off", autocapitalize: "off", ...attributes });
/** @param {string} name @param {string} label @returns {Child} */
export const checkbox = (name, label) => h("label.check", {}, h("input", { type: "checkbox", name }), label);

/** What `submit` throws is shown, and what was typed stays. @param {string} action @param {(values: Record<string, string>) => Promise<void>} submit @param {Child} fields @param {Child} [beside] @returns {HTMLElement} */
export function form(action, submit, fields, beside) {
  const [trouble, go] = [h("div"), h("button.primary", {}, action)];
  const onsubmit = async (event) => {
    event.preventDefault();
    if (go.ariaDisabled) return;
    go.ariaDisabled = "true";
    fill(trouble);
    await submit(Object.fromEntries(new FormData(event.target))).catch((error) => fill(trouble, problem(error.message)));
    go.ariaDisabled = null;
  };
  return h("form.stack", { onsubmit }, fields, trouble, h("div.actions", {}, go, beside));
}

/** @param {string} question @param {string} action @param {(values: Record<string, string>) => Promise<void>} submit @param {...Child} fields */
export function ask(question, action, submit, ...fields) {
  const dialog = h("dialog", { "aria-label": question }, h("h2", {}, question));
  dialog.append(form(action, (values) => submit(values).then(() => dialog.close()), fields, button("Back", () => dialog.close())));
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}

/** A list that stays fresh, a page at a time. @param {Page} page @param {string} route @param {object} filter @param {(items: any[]) => Child} draw @returns {HTMLElement} */
export function pagedList({ signal, params }, route, filter, draw) {
  const list = h("div");
  const link = (label, after) => h("a.button", { href: location.hash.split("?")[0] + query({ ...Object.fromEntries(params), after }) }, label);
  const refresh = async (get) => {
    const { items, next } = await get(route + query({ ...filter, after: params.get("after"), limit: 50 }));
    fill(list, items.length > 0 || !next ? draw(items) : h("p.summary", {}, "None of the entries that were searched so far matches."), h("div.actions", {}, params.has("after") && link("Newest"), next && link("Older", next)));
  };
  // A search costs the server more.
  every(signal, filter.search ? 10_000 : 2000, refresh, (message) => fill(list, problem(message)));
  return list;
}
