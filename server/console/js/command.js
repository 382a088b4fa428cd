// The form that runs a command.

import { call, path, query } from "./api.js";
import { fill, h } from "./dom.js";
import { checkbox, field, form, input, prose } from "./parts.js";
import { describeReach } from "./reach.js";

/** @param {import("./parts.js").Page} page */
export default function command({ root, signal, params }) {
  const target = input("target", { required: true, value: params.get("target"), autofocus: !params.has("target") });
  const text = h("textarea", { name: "run", required: true, rows: 4, spellcheck: "false", autofocus: params.has("target") });
  const reach = h("div.reach", { role: "status" });
  const online = checkbox("online", "Leave out nodes that are offline now, instead of waiting for them");

  let asked;
  const showReach = async () => {
    const selector = target.value.trim();
    const route = asked = `/reach${query({ selector, online: online.firstChild.checked })}`;
    const said = selector && (await call("GET", route, { signal }).then(describeReach, (error) => h("p.bad", {}, prose(error.message))));
    if (route === asked) fill(reach, said);
  };
  let typing;
  target.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(showReach, 250);
  };
  online.onchange = showReach;
  showReach();
  // Nodes come and go while the command is typed.
  const again = setInterval(() => document.hidden || showReach(), 5000);
  signal.addEventListener("abort", () => clearInterval(again));

  // Sending the same form again, after an answer was lost, gives the same run.
  let sent = {};
  const submit = async (values) => {
    const command = { target: values.target.trim(), run: values.run.replaceAll("\r\n", "\n"), user: values.user.trim() || null, timeout: values.timeout.trim() || null };
    const body = { command, online: "online" in values };
    if (sent.text !== JSON.stringify(body)) sent = { text: JSON.stringify(body), key: crypto.randomUUID() };
    location.hash = path`#/runs/${(await call("POST", "/runs", { body, key: sent.key })).id}`;
  };
  text.onkeydown = (event) => void (event.key === "Enter" && (event.ctrlKey || event.metaKey) && text.form.requestSubmit());
  root.append(h("div.narrow", {}, h("h1", {}, "Run a command"), form("Run", submit, [
    field("On", target, "`all`, a name, a glob such as `web-*`, or labels such as `role=web`"),
    online,
    reach,
    field("Command", text, "Shell text. Ctrl-Enter runs it."),
    h("div.halves", {}, field("As the user", input("user", { placeholder: "the agent's own" })), field("Time limit", input("timeout", { placeholder: "such as 30s or 2h" }))),
  ])));
}
