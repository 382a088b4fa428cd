// What an operator can do to a node. Each dialog says first what will follow.

import { call, path, query } from "./api.js";
import { announce } from "./banners.js";
import { h } from "./dom.js";
import { editedLabels, labelsAsText } from "./labels.js";
import { ask, button, checkbox, field, input, prose, runLink } from "./parts.js";

/** @typedef {import("./types.js").Child} Child */
/** @typedef {import("./types.js").Node} Node */

/** @param {Node} node @returns {string} */
const routeOf = (node) => path`/nodes/${node.id}`;

/** @param {string} text */
function leave(text) {
  announce(prose(text));
  location.hash = "#/";
}

/** @param {Node} node @returns {Promise<Child>} */
async function openWork(node) {
  /** @type {{items: import("./types.js").Run[]}} */
  const { items } = await call("GET", `/runs${query({ node: node.id, status: "open", limit: 20 })}`);
  return items.length > 0 && [h("p", {}, "Any work that it has left in these runs is ended:"), h("p.names", {}, items.map(({ id, name }) => runLink(id, name)))];
}

/** @param {Node} node */
function approve(node) {
  ask(`Approve ${node.name}?`, "Approve", () => call("POST", `${routeOf(node)}/approve`),
    h("p", {}, `It dialled from ${node.remote_address}. It will be given work, and the secrets that its steps use.`));
}

/** @param {Node} node */
function relabel(node) {
  /** @param {Record<string, string>} values */
  const save = async ({ text }) => {
    const labels = editedLabels(node.labels, text);
    if (Object.keys(labels).length) await call("PATCH", routeOf(node), { body: { labels } });
  };
  ask(`Labels of ${node.name}`, "Save", save,
    field("Labels", input("text", { value: labelsAsText(node.labels) }), "Such as `role=web, zone=a`. Only the labels that you edit are changed."));
}

/** @param {Node} node */
function rename(node) {
  /** @param {Record<string, string>} values */
  const save = async ({ name }) => {
    const renamed = await call("PATCH", routeOf(node), { body: { name: name.trim() } });
    location.replace(path`#/nodes/${renamed.name}`);
  };
  ask(`Rename ${node.name}`, "Rename", save,
    field("Name", input("name", { value: node.name, required: true }), "Selectors and plans that use the old name no longer match it. Its hostname stays."));
}

/** @param {Node} node */
async function revoke(node) {
  const effect = node.status === "expected"
    ? "It is no longer expected, and its join tokens are revoked."
    : "It is disconnected, and its key is refused from now on. It stays in the list, with its history.";
  ask(`Revoke ${node.name}?`, "Revoke", () => call("POST", `${routeOf(node)}/revoke`), h("p", {}, effect), await openWork(node));
}

/** @param {Node} node */
async function remove(node) {
  const effect = node.status === "expected"
    ? "It is no longer expected, and its join tokens are revoked."
    : "The server forgets it and its metrics, and runs none of its `on_leave` steps; Retire runs them. With a valid token, the machine can join again.";
  const submit = () => call("DELETE", routeOf(node)).then(() => leave(`${node.name} has been removed.`));
  ask(`Remove ${node.name}?`, "Remove", submit, h("p", {}, prose(effect)), await openWork(node));
}

/** @param {Node} node */
function retire(node) {
  const key = crypto.randomUUID();
  /** @param {Record<string, string>} values */
  const submit = async (values) => {
    const gone = "gone" in values;
    /** @type {import("./types.js").Retirement} */
    const { run, warnings } = await call("POST", `${routeOf(node)}/retire`, { body: { gone }, key: `${key}-${gone}` });
    if (!run) return leave([`${node.name} had no \`on_leave\` steps, and has been removed.`, ...warnings].join(" "));
    if (warnings.length) announce(prose(warnings.join("; ")));
    location.hash = path`#/runs/${run.id}`;
  };
  ask(`Retire ${node.name}?`, "Retire", submit,
    h("p", {}, prose("The `on_leave` steps of its plans are run, such as draining it from a cluster. It is removed if they succeed, or at once if it has none.")),
    checkbox("gone", "The machine is dead: run only the steps that run on other nodes"));
}

/** @param {Node} node @returns {Child} */
export function nodeActions(node) {
  const { status } = node;
  const hasJoined = status !== "expected";
  /** @param {string} label @param {(node: Node) => void | Promise<void>} open @returns {Child} */
  const action = (label, open) => button(label, async () => {
    try {
      await open(node);
    } catch (error) {
      announce(prose(/** @type {Error} */ (error).message));
    }
  });
  return [
    status === "unapproved" && action("Approve…", approve),
    !["unapproved", "revoked"].includes(status) && h("a.button", { href: `#/command${query({ target: node.name })}` }, "Run a command"),
    status !== "revoked" && action("Labels…", relabel),
    hasJoined && action("Rename…", rename),
    hasJoined && h("a.button", { href: `#/add${query({ replace: node.name })}` }, "Replace…"),
    hasJoined && action("Retire…", retire),
    status !== "revoked" && action("Revoke…", revoke),
    action("Remove…", remove),
  ];
}
