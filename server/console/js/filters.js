// A page's filters. Their values live in the address, so a filtered page can be passed on as a link.

import { query } from "./api.js";
import { h } from "./dom.js";
import { input } from "./parts.js";

/** A placeholder for a text field, or the choices of a list by value. @typedef {string | Record<string, string>} Field */

/**
 * The present address with some parameters changed. An empty one is left out.
 * @param {Record<string, string | number | null | undefined>} changes
 * @returns {string}
 */
export function addressWith(changes) {
  const [page, search] = (location.hash || "#/").split("?");
  return page + query({ ...Object.fromEntries(new URLSearchParams(search)), ...changes });
}

/**
 * @param {import("./types.js").Page} page
 * @param {Record<string, Field>} fields By name.
 * @returns {Record<string, string | null>}
 */
export const valuesOf = ({ params }, fields) => Object.fromEntries(Object.keys(fields).map((name) => [name, params.get(name)]));

/**
 * @param {import("./types.js").Page} page
 * @param {Record<string, Field>} fields By name.
 * @param {string[]} [dropped] The parameters that another filter makes meaningless.
 * @returns {HTMLElement}
 */
export function filters({ params }, fields, dropped = []) {
  /** @param {Event} event */
  const apply = (event) => {
    event.preventDefault();
    const values = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
    location.hash = addressWith(Object.fromEntries([...["after", ...dropped].map((name) => [name, null]), ...values]));
  };
  /** @param {[string, Field]} entry @returns {HTMLElement} */
  const control = ([name, field]) => {
    const value = params.get(name) ?? "";
    if (typeof field === "string") return input(name, { type: "search", placeholder: field, "aria-label": field, value });
    // An address may hold a value that the list lacks, and the list must not then claim that there is no filter.
    const choices = Object.entries(Object.hasOwn(field, value) ? field : { ...field, [value]: value });
    const options = choices.map(([one, label]) => h("option", { value: one, selected: one === value }, label));
    return h("select", { name, "aria-label": name, onchange: apply }, options);
  };
  const controls = Object.entries(fields).map(control);
  const form = /** @type {HTMLFormElement} */ (h("form.filters", { role: "search", onsubmit: apply }, controls, h("button", {}, "Filter")));
  return form;
}
