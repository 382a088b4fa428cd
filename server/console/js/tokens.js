// Join tokens.

import { call } from "./api.js";
import { fill, h } from "./dom.js";
import { parseLabels } from "./labels.js";
import { ask, button, checkbox, empty, field, input, labels, pagedList, status, table, when } from "./parts.js";
import { revokeToken } from "./revoke-token.js";

/** @param {object} token @returns {import("./dom.js").Child[]} */
function row({ id, status: state, used, terms, created_at, expires_at }) {
  const conditions = [terms.replace && "replaces the node", terms.approval && "needs approval", terms.ephemeral && "ephemeral", terms.from.length && `from ${terms.from.join(", ")}`];
  return [
    h("code", {}, id), status(state), terms.name, labels(terms.labels), `${used} of ${terms.uses ?? "any number"}`,
    conditions.filter(Boolean).join("; "), when(created_at), when(expires_at), state === "active" && button("Revoke…", () => revokeToken(id)),
  ];
}

/** @param {import("./parts.js").Page} page */
export default function tokens(page) {
  const made = h("div", { role: "status" });
  const create = async (values) => {
    const body = { labels: parseLabels(values.labels), uses: Number(values.uses), ttl: values.ttl.trim(), approval: "approval" in values };
    const { token } = await call("POST", "/tokens", { body });
    fill(made, h("p", {}, "The new token is shown only now:"), h("pre.secret", { tabindex: 0 }, token));
  };
  const open = () => ask("A new join token", "Make it", create,
    field("Labels", input("labels"), "Such as `role=web, zone=a`"),
    field("Machines that may use it", input("uses", { type: "number", min: 1, value: 1, required: true })),
    field("Valid for", input("ttl", { value: "24h", required: true })),
    checkbox("approval", "Give them no work until an operator approves them"));
  const draw = (items) =>
    items.length
      ? table(["ID", "Status", "For", "Labels", "Used", "Terms", "Made", "Expires", ""], items.map(row), items.map((token) => token.id))
      : empty("There are no tokens", h("p", {}, "A machine needs one to join."), h("a.button.primary", { href: "#/add" }, "Add a machine"));
  page.root.append(h("div.heading", {}, h("h1", {}, "Tokens"), h("div.actions", {}, button("New token…", open))), made, pagedList(page, "/tokens", {}, draw));
}
