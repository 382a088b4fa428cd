// The pages for a browser without a session.

import { call } from "./api.js";
import { fill, h } from "./dom.js";
import { field, form, input, problem, prose } from "./parts.js";
import { signIn as signInWith, startSingleSignOn } from "./session.js";

/** @param {string | undefined} why @returns {HTMLElement} */
export default function signIn(why) {
  const submit = ({ key }) => signInWith({ key: key.trim() });
  const offer = h("div.actions");
  const showOffer = ({ provider }) => fill(offer, provider && h("button.primary", { onclick: startSingleSignOn }, `Sign in with ${provider}`));
  // The banner says when the server does not answer.
  call("GET", "/oidc").then(showOffer, () => {});
  return h("div.narrow", {},
    h("h1", {}, "Sign in"),
    why && problem(why),
    offer,
    h("p", {}, prose("Run `dialhome console` for a link that signs you in, or give an API key.")),
    form("Sign in", submit, field("API key", input("key", { type: "password", required: true }), "`dialhome operator add` makes one")));
}

/** The end of `dialhome login --oidc --paste`. @param {string | undefined} code @returns {HTMLElement} */
export function showCode(code) {
  return h("div.narrow", {},
    h("h1", {}, "Finish in your terminal"),
    /^dhl1-[0-9a-f-]+$/.test(code) ? [
      h("p", {}, prose("Paste this code where you ran `dialhome login`. It works once, within ten minutes.")),
      h("pre.secret", { tabindex: 0 }, code),
      h("p.warn", {}, "Give it to nobody else. If someone sent you the link that led here, close this page: the code would let them act as you."),
    ] : problem("This address holds no sign-in code."));
}
