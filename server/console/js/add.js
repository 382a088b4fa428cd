// Makes a boot document, and watches its machine arrive.

import { call, every, path } from "./api.js";
import { fill, h } from "./dom.js";
import { parseLabels } from "./format.js";
import { checkbox, field, findings, form, input, nodeLink, problem, prose, status } from "./parts.js";

const METHODS = {
  "cloud-init, stock image": [{ method: "cloud_init" }, "Give this to the machine as its user-data."],
  "cloud-init, agent baked in": [{ method: "cloud_init", baked: true }, "Give this to the machine as its user-data."],
  "VMware guestinfo, stock image": [{ method: "guestinfo" }, "Set these keys on the VM before it boots."],
  "VMware guestinfo, agent baked in": [{ method: "guestinfo", baked: true }, "Set these keys on the VM."],
  "Proxmox, agent baked in": [{ method: "proxmox", baked: true }, "Run this on the Proxmox host, with the VM's ID in $VM, and then start the VM."],
  Ignition: [{ method: "ignition" }, "Give this to the machine as its Ignition config."],
  "Shell, on a running machine": [{ method: "shell" }, "Run this on the machine as root."],
};

/** @param {import("./parts.js").Page} page @param {string} name @returns {HTMLElement} */
function arrival({ signal, may }, name) {
  const box = h("div", { role: "status" });
  if (!may("view")) return box;
  every(signal, 1000, async (get) => {
    const [node, why] = await Promise.all([get(path`/nodes/${name}`), get(path`/nodes/${name}/why`)]);
    const news = { expected: " has yet to dial home", unapproved: " has dialled home, and waits for approval" }[node.status] ?? " has dialled home";
    fill(box, h("div.heading", {}, h("h2", {}, nodeLink(name), news), status(node.status)), findings(why.findings, false));
  }, (message) => fill(box, problem(message)));
  return box;
}

/** @param {import("./parts.js").Page} page */
export default function add(page) {
  const submit = async (values) => {
    const [how, advice] = METHODS[values.method];
    const token = { name: values.name.trim(), labels: parseLabels(values.labels), approval: "approval" in values };
    const { text, warnings } = await call("POST", "/boot-documents", { body: { ...how, token } });
    const copied = h("span.summary", { role: "status" });
    const copy = () => navigator.clipboard.writeText(text).then(() => "Copied.", () => "The browser refused; select the text and copy it.").then((said) => fill(copied, said));
    const copier = h("button.primary", { onclick: copy }, "Copy");
    page.root.replaceChildren(
      h("h1", {}, `Add ${token.name}`),
      h("div.halves", {},
        h("div", {},
          h("p", {}, `${advice} It holds a token for one machine, good for 24 hours, and is shown only now.`),
          warnings.map(problem), h("div.actions", {}, copier, copied), h("pre.output", { tabindex: 0 }, text)),
        arrival(page, token.name)));
    copier.focus();
  };
  page.root.append(h("div.narrow", {}, h("h1", {}, "Add a machine"), form("Make the document", submit, [
    field("Name", input("name", { required: true, autofocus: true }), "The fleet expects it from now on, and says why if it does not come."),
    field("Labels", input("labels"), "Such as `role=web, zone=a`"),
    field("How it boots", h("select", { name: "method" }, Object.keys(METHODS).map((name) => h("option", {}, name)))),
    checkbox("approval", "Give it no work until an operator approves it"),
  ]), h("p.summary", {}, prose("`dialhome bootstrap` also makes documents for many machines, with static addresses or proxies."))));
}
