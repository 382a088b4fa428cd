// A real OpenID Connect provider, node-oidc-provider, for the tests of single sign-on. Each start has a new signing key.
//
// usage: node provider.js SETTINGS
// SETTINGS is a JSON file. It is read again for each token, so a test can have the next one forged.

import { readFileSync } from "node:fs";
import { createServer } from "node:https";

import { SignJWT, UnsecuredJWT, decodeJwt, exportJWK, generateKeyPair } from "jose";
import Provider from "oidc-provider";

/** @returns {{issuer: string, certificate: string, secret: string, redirects: string[], claimsInToken: boolean, forgery: string | null}} */
const settings = () => JSON.parse(readFileSync(process.argv[2], "utf8"));

const GROUPS = { ana: ["web", "platform"], wes: ["web"], nia: ["sales"] };
const { issuer, certificate, secret, redirects, claimsInToken } = settings();
const { privateKey } = await generateKeyPair("RS256", { extractable: true });
const kid = `key-${process.pid}`;

const provider = new Provider(issuer, {
  clients: [{ client_id: "dialhome", client_secret: secret, redirect_uris: redirects }],
  jwks: { keys: [{ ...(await exportJWK(privateKey)), kid }] },
  cookies: { keys: [kid] },
  pkce: { required: () => true },
  claims: { email: ["email", "email_verified"], profile: ["name"], groups: ["groups"] },
  conformIdTokenClaims: !claimsInToken,
  // Its own pages load fonts from the internet.
  features: { devInteractions: { enabled: false } },
  renderError: (context, { error }) => void (context.body = error),
  findAccount: (_, name) => ({
    accountId: name,
    claims: () => ({ sub: name, email: `${name}@example.com`, email_verified: true, groups: GROUPS[name] }),
  }),
});

// The sign-in page: a link for each person.
provider.use(async (context, next) => {
  const [, first, uid, name] = context.path.split("/");
  if (first !== "interaction") return next();
  if (!name) {
    context.type = "html";
    context.body = [...Object.keys(GROUPS), "deny"].map((one) => `<p><a href="/interaction/${uid}/${one}">${one}</a></p>`).join("");
    return;
  }
  const { params } = await provider.interactionDetails(context.req, context.res);
  const grant = new provider.Grant({ accountId: name, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = name === "deny"
    ? { error: "access_denied", error_description: "the person said no" }
    : { login: { accountId: name }, consent: { grantId: await grant.save() } };
  context.redirect(await provider.interactionResult(context.req, context.res, result));
});

/** No honest provider issues these, so the real token is signed again with one thing wrong. @param {string} token @param {string} forgery @returns {Promise<string>} */
async function forged(token, forgery) {
  const changes = {
    issuer: { iss: "https://other.example.com" },
    audience: { aud: "another-client" },
    party: { aud: ["dialhome", "another-client"], azp: "another-client" },
    nonce: { nonce: "another-nonce" },
    expiry: { exp: Math.floor(Date.now() / 1000) - 60 },
  };
  const claims = { ...decodeJwt(token), ...changes[forgery] };
  if (forgery === "unsigned") return new UnsecuredJWT(claims).encode();
  const key = forgery === "signature" ? (await generateKeyPair("RS256")).privateKey : privateKey;
  return new SignJWT(claims).setProtectedHeader({ alg: "RS256", kid }).sign(key);
}

provider.use(async (context, next) => {
  await next();
  const { forgery } = settings();
  if (forgery && context.body?.id_token) context.body.id_token = await forged(context.body.id_token, forgery);
});

const pem = readFileSync(certificate);
const { hostname, port } = new URL(issuer);
createServer({ key: pem, cert: pem }, provider.callback()).listen(Number(port), hostname, () => console.log("listening"));
