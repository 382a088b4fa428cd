// The dialog that revokes a join token.

import { call, path } from "./api.js";
import { announce } from "./banners.js";
import { h } from "./dom.js";
import { ask, nodeLink, prose, runLink } from "./parts.js";

/** @param {string} id */
export async function revokeToken(id) {
  try {
    /** @type {import("./types.js").Token} */
    const { removes } = await call("GET", path`/tokens/${id}`);
    /** @type {import("./types.js").Run[]} */
    const runs = await Promise.all((removes?.runs ?? []).map((run) => call("GET", path`/runs/${run}`)));
    ask(`Revoke the token ${id}?`, "Revoke", () => call("POST", path`/tokens/${id}/revoke`),
      h("p", {}, "No more machines can join with it. Those that have joined stay."),
      removes && h("p.warn", {}, "This also removes the expected node ", nodeLink(removes.node), ", which has no other token."),
      runs.length > 0 && [h("p.warn", {}, "Its work in these runs is cancelled:"), h("p.names", {}, runs.map((run) => runLink(run.id, run.name)))]);
  } catch (error) {
    announce(prose(/** @type {Error} */ (error).message));
  }
}
