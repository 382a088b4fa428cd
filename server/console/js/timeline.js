// Where a node's time went, from its token to the end of its first plan.

import { every } from "./api.js";
import { fill, h } from "./dom.js";
import { count, span } from "./format.js";
import { problem, status, stepLink, table, tone } from "./parts.js";

/** @typedef {import("./types.js").Child} Child */
/** @typedef {import("./types.js").Phase} Phase */

const WIDTH = 1000;

/** @param {Phase} phase @returns {number} */
const endOf = ({ start, seconds }) => Date.parse(start) + seconds * 1000;

/** @param {Phase[]} phases @param {string} node @returns {Child} */
function draw(phases, node) {
  // How long a token lay unused is seldom the machine's doing, and would dwarf the rest.
  const charted = phases.filter(({ phase }) => phase !== "token");
  if (!charted.length) return h("p.summary", {}, "The timeline begins when the machine joins.");
  const from = Math.min(...charted.map(({ start }) => Date.parse(start)));
  const whole = Math.max(1, Math.max(...charted.map(endOf)) - from);
  /** @param {Phase} phase @returns {Child} */
  const bar = (phase) => {
    const box = { x: Math.min(WIDTH - 4, (WIDTH * (Date.parse(phase.start) - from)) / whole), width: Math.max(4, (WIDTH * phase.seconds * 1000) / whole), height: 1 };
    return h("svg.span", { viewBox: `0 0 ${WIDTH} 1`, preserveAspectRatio: "none", "aria-hidden": "true" }, h(`rect.${phase.status ? tone(phase.status) : "busy"}`, box));
  };
  /** @param {Phase} phase @returns {Child[]} */
  const row = (phase) => [
    phase.step ? `step ${phase.step}` : phase.phase,
    h("span.detail", {}, phase.run && phase.step ? stepLink(phase.run, node, phase.step, phase.name) : phase.name,
      phase.status && tone(phase.status) === "bad" && [" ", status(phase.status)], phase.bake && [" ", h("span.label", {}, "bake")]),
    span(phase.seconds * 1000),
    phase.phase !== "token" && bar(phase),
  ];
  const baked = phases.filter(({ bake }) => bake);
  const saved = span(baked.reduce((sum, { seconds }) => sum + seconds * 1000, 0));
  return [
    h("p.summary", {}, `The bars cover ${span(whole)}.`,
      baked.length > 0 && ` Bake the ${count(baked.length, "marked step")} into the image, and each new machine is ready ${saved} sooner.`),
    table(["Phase", "What", "Took", ""], phases.map(row)),
  ];
}

/** @param {import("./types.js").Page} page @param {string} route The node's. @returns {HTMLElement} */
export function timeline({ signal, name }, route) {
  const box = h("div");
  every(signal, 5000, async (get) => fill(box, draw((await get(`${route}/timeline`)).items, name)), (message) => fill(box, problem(message)));
  return box;
}
