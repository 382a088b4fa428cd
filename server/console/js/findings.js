// What the server has found to be wrong, with the evidence and what to do.

import { h } from "./dom.js";
import { nodeLink, prose } from "./parts.js";

/** @typedef {import("./types.js").Child} Child */
/** @typedef {import("./types.js").Finding} Finding */

const MOST_NAMES = 12;

/** @param {string[]} names @returns {Child} */
export const nodeLinks = (names) =>
  h("p.names", {}, names.slice(0, MOST_NAMES).map(nodeLink), names.length > MOST_NAMES && `and ${names.length - MOST_NAMES} more`);

/** A suspicion must not look like a cause that was confirmed. @param {Finding} finding @param {...Child} body @returns {Child} */
export const findingBox = ({ summary, code, confirmed }, ...body) =>
  h(confirmed ? "div.finding" : "div.finding.suspected", {}, h("p", {}, h("strong", {}, prose(summary)), " ", h("code.quiet", {}, code)), body);

/**
 * @param {Finding[]} all
 * @param {boolean} withNodes Whether to say whom each is about.
 * @returns {Child}
 */
export const findings = (all, withNodes) =>
  all.map((finding) => {
    const { nodes, evidence, advice } = finding;
    return findingBox(finding,
      withNodes && nodes.length > 0 && nodeLinks(nodes),
      h("p.evidence", {}, withNodes && nodes.length > 1 && `On ${nodes[0]}: `, evidence),
      h("p", {}, prose(advice)));
  });
