// The session, the bar at the top, and which page the address means.

import add from "./add.js";
import audit from "./audit.js";
import { announce } from "./banners.js";
import command from "./command.js";
import { fill, h } from "./dom.js";
import drift from "./drift.js";
import fleet from "./fleet.js";
import inventory from "./inventory.js";
import node from "./node.js";
import { button, empty } from "./parts.js";
import run from "./run/page.js";
import runs from "./runs.js";
import schedules from "./schedules.js";
import { describe, finishSignIn, session, signOut, watchSession } from "./session.js";
import signIn, { showCode } from "./sign-in.js";
import tokens from "./tokens.js";

// Only to hide what the server would refuse.
const ROLES = {
  view: ["viewer", "operator", "admin"],
  provision: ["provisioner", "operator", "admin"],
  operate: ["operator", "admin"],
  administer: ["admin"],
};
const SECTIONS = [
  { at: "", title: "Fleet", need: "view", page: fleet, key: "f" },
  { at: "runs", title: "Runs", need: "view", page: runs, key: "r" },
  { at: "drift", title: "Drift", need: "view", page: drift, key: "d" },
  { at: "schedules", title: "Schedules", need: "view", page: schedules, key: "s" },
  { at: "inventory", title: "Inventory", need: "view", page: inventory, key: "i" },
  { at: "command", title: "Run a command", need: "operate", page: command, key: "c" },
  { at: "add", title: "Add a machine", need: "provision", page: add, key: "a" },
  { at: "tokens", title: "Tokens", need: "operate", page: tokens, key: "t" },
  { at: "audit", title: "Audit log", need: "administer", page: audit, key: "l" },
];
const DETAILS = { nodes: node, runs: run };
const THEMES = ["auto", "light", "dark"];

const [header, main] = [document.querySelector("header"), document.querySelector("main")];
let leaving = new AbortController();

/** @param {string} need @returns {boolean} */
const may = (need) => ROLES[need].includes(session().operator?.role);

/** Going to the present address changes no hash. @param {{at: string}} section @returns {boolean} */
const startAnew = ({ at }) => location.hash === `#/${at}` && (route(), true);

/** @param {string} [at] */
function drawHeader(at) {
  const { operator } = session();
  const theme = (document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "auto");
  const nextTheme = () => {
    localStorage.setItem("theme", THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length]);
    drawHeader(at);
  };
  const stillIn = (error) => error.status !== 401 && announce(`You are still signed in: ${error.message}`);
  const links = SECTIONS.filter(({ need }) => may(need)).map((section) =>
    h("a", {
      href: `#/${section.at}`,
      title: `Keys: g, then ${section.key}`,
      "aria-current": section.at === at && "page",
      onclick: () => void startAnew(section),
    }, section.title));
  fill(header,
    h("a.brand", { href: "#/" }, h("img", { src: "/console/icon.svg", alt: "" }), "dialhome"),
    h("nav", {}, links),
    operator && h("span.who", {}, describe(operator)),
    h("button", { onclick: nextTheme }, `Theme: ${theme}`),
    operator && button("Sign out", () => signOut().catch(stillIn)));
}

/** Ends the present page's loops. @returns {HTMLElement} Where the next one goes. */
function turnPage() {
  leaving.abort();
  leaving = new AbortController();
  document.querySelector("dialog")?.close();
  main.replaceChildren(h("div.page"));
  return main.firstChild;
}

/** @param {string} [why] */
function showSignIn(why) {
  document.title = "Sign in · dialhome";
  drawHeader();
  turnPage().append(signIn(why));
  main.querySelector("input").focus();
}

function route() {
  const [, at = "", rest, search] = location.hash.match(/^#\/([^/?]*)(?:\/([^?]*))?(?:\?(.*))?/) ?? [];
  const { operator, cause } = session();
  if (operator === undefined || finishSignIn(at, rest)) return;
  if (at === "code") {
    drawHeader();
    return turnPage().append(showCode(rest));
  }
  if (!operator) return showSignIn(cause);
  if (!at && !may("view")) return location.replace("#/add");

  const name = new URLSearchParams(`name=${rest ?? ""}`).get("name");
  const section = SECTIONS.find((one) => one.at === (at === "nodes" ? "" : at));
  const page = name ? Object.hasOwn(DETAILS, at) && DETAILS[at] : section?.page;
  const typingIn = document.activeElement.closest(".filters [name]")?.name;
  const root = turnPage();
  document.title = `${name || section?.title || "No such page"} · dialhome`;
  drawHeader(section?.at);
  if (!page) fill(root, empty("There is no such page", h("a", { href: "#/" }, "Go to the fleet")));
  else if (!may(section.need)) fill(root, empty(`This page is not for the role ${operator.role}`, "An admin can make you a key with another role."));
  else page({ root, signal: leaving.signal, name, params: new URLSearchParams(search), may });
  (root.querySelector(typingIn ? `[name=${typingIn}]` : "[autofocus]") ?? main).focus({ preventScroll: true });
}

let lastKey = "";
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, textarea, select, dialog")) return;
  const section = lastKey === "g" && SECTIONS.find(({ key }) => key === event.key);
  const search = event.key === "/" && main.querySelector("[type=search]");
  lastKey = event.key;
  if (section && !startAnew(section)) location.hash = `#/${section.at}`;
  if (search) search.select();
  if (section || search) event.preventDefault();
});
addEventListener("hashchange", route);
drawHeader();
watchSession(route);
