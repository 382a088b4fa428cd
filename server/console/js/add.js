// Makes a boot document, and watches its machine arrive.

import { call, path } from "./api.js";
import { arrival } from "./arrival.js";
import { fill, h } from "./dom.js";
import { labelsAsText, parseLabels } from "./labels.js";
import { checkbox, field, form, input, problem, prose } from "./parts.js";

const METHODS = {
  "cloud-init, stock image": [{ method: "cloud_init" }, "Give this to the machine as its user-data."],
  "cloud-init, agent baked in": [{ method: "cloud_init", baked: true }, "Give this to the machine as its user-data."],
  "VMware guestinfo, stock image": [{ method: "guestinfo" }, "Set these keys on the VM before it boots."],
  "VMware guestinfo, agent baked in": [{ method: "guestinfo", baked: true }, "Set these keys on the VM."],
  "Proxmox, agent baked in": [{ method: "proxmox", baked: true }, "Run this on the Proxmox host, with the VM's ID in $VM, and then start the VM."],
  Ignition: [{ method: "ignition" }, "Give this to the machine as its Ignition config."],
  "Shell, on a running machine": [{ method: "shell" }, "Run this on the machine as root."],
};

/** @param {import("./parts.js").Page} page */
export default function add(page) {
  const name = page.params.get("replace");
  if (!name) return draw(page, null);
  call("GET", path`/nodes/${name}`, { signal: page.signal }).then((old) => draw(page, old), (error) => fill(page.root, problem(error.message)));
}

/** @param {import("./parts.js").Page} page @param {object | null} old The node that the machine replaces. */
function draw(page, old) {
  const submit = async (values) => {
    const [how, advice] = METHODS[values.method];
    const token = { name: old?.name ?? values.name.trim(), replace: Boolean(old), labels: parseLabels(values.labels), approval: "approval" in values };
    const { text, warnings } = await call("POST", "/boot-documents", { body: { ...how, token } });
    const copied = h("span.summary", { role: "status" });
    const copy = () => navigator.clipboard.writeText(text).then(() => "Copied.", () => "The browser refused; select the text and copy it.").then((said) => fill(copied, said));
    const copier = h("button.primary", { onclick: copy }, "Copy");
    page.root.replaceChildren(
      h("h1", {}, `${old ? "Replace" : "Add"} ${token.name}`),
      h("div.halves", {},
        h("div", {},
          h("p", {}, `${advice} It holds a token for one machine, valid for 24 hours, and is shown only now.`),
          warnings.map(problem), h("div.actions", {}, copier, copied), h("pre.output", { tabindex: 0 }, text)),
        arrival(page, token.name, old?.id ?? null)));
    copier.focus();
  };
  page.root.append(h("div.narrow", {}, h("h1", {}, old ? `Replace ${old.name}` : "Add a machine"), form("Make the document", submit, [
    old
      ? h("p", {}, prose("Nothing changes until the new machine joins. It then takes the name, and the old node is revoked and retired as gone: only its `on_leave` steps with `run_on` run."))
      : field("Name", input("name", { required: true, autofocus: true }), "The fleet expects it from now on, and says why if it does not come."),
    field("Labels", input("labels", { value: old && labelsAsText(old.labels) }), "Such as `role=web, zone=a`"),
    field("How it boots", h("select", { name: "method" }, Object.keys(METHODS).map((name) => h("option", {}, name)))),
    checkbox("approval", "Give it no work until an operator approves it"),
  ]), h("p.summary", {}, prose("`dialhome bootstrap` also makes documents for many machines, with static addresses or proxies."))));
}
