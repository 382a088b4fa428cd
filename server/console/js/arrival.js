// Watches for a machine that has been given its boot document.

import { every, path } from "./api.js";
import { fill, h } from "./dom.js";
import { findings } from "./findings.js";
import { nodeLink, problem, status } from "./parts.js";

/** @typedef {import("./types.js").Node} Node */

/** @param {Node} node @param {string | null} replaced The ID of the node that has the name until the machine comes. @returns {string} */
function news({ id, status, key }, replaced) {
  if (id === replaced) return "is still the old machine; the new one has yet to take its place";
  return {
    expected: "has yet to dial home",
    unapproved: "has dialled home, and waits for approval",
    online: "has dialled home",
    offline: "has dialled home, but is offline now",
    revoked: key ? "had dialled home, and has been revoked" : "was revoked before it dialled home, so this document no longer works",
  }[status];
}

/** @param {import("./types.js").Page} page @param {string} name @param {string | null} replaced @returns {HTMLElement} */
export function arrival({ signal, may }, name, replaced) {
  const box = h("div", { role: "status" });
  if (!may("view")) return box;
  let route = path`/nodes/${name}`;
  let hasDialled = false;
  /** @param {import("./types.js").Get} get */
  const refresh = async (get) => {
    /** @type {Node} */
    const node = await get(route);
    const isOld = node.id === replaced;
    // From here on it is followed through a change of name.
    if (!isOld && node.key) [route, hasDialled] = [path`/nodes/${node.id}`, true];
    const found = isOld ? [] : (await get(`${route}/why`)).findings;
    fill(box, h("div.heading", {}, h("h2", {}, nodeLink(node.name), " ", news(node, replaced)), !isOld && status(node.status)), findings(found, false));
  };
  /** @param {string} message @param {number} code */
  const refused = (message, code) => {
    const gone = hasDialled || replaced ? "has been removed" : "is no longer expected, so this document no longer works";
    fill(box, code === 404 ? h("h2", {}, `${name} ${gone}`) : problem(message));
  };
  every(signal, 1000, refresh, refused);
  return box;
}
