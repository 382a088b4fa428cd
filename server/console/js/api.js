// Calls to the server's API, and the loops that keep a page fresh.

import { forget, reportFailure, reportSuccess } from "./banners.js";

const PATIENCE_MS = 45_000;
const RETRY_MS = 2000;

class Refusal extends Error {
  /** @param {number} status 0 if no answer came. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A template tag that escapes what it is given: path`/nodes/${name}`. @type {(parts: TemplateStringsArray, ...values: (string | number)[]) => string} */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** @param {object} values Empty ones are left out. @returns {string} */
export function query(values) {
  const text = new URLSearchParams(Object.entries(values).filter(([, value]) => value)).toString();
  return text && `?${text}`;
}

/** @param {string} method @param {string} route After `/v1`. @param {{body?: object, signal?: AbortSignal, key?: string}} options @returns {Promise<any>} */
export async function call(method, route, { body, signal, key } = {}) {
  let answer, text;
  try {
    answer = await fetch(`/v1${route}`, {
      method,
      headers: { "Dialhome-Console": "1", "Content-Type": "application/json", ...(key && { "Idempotency-Key": key }) },
      body: body && JSON.stringify(body),
      signal: AbortSignal.any([AbortSignal.timeout(PATIENCE_MS), ...(signal ? [signal] : [])]),
    });
    text = await answer.text();
  } catch {
    throw new Refusal(0, `${location.host} does not answer`);
  }
  let json = null;
  try {
    if (answer.headers.get("content-type")?.includes("json")) json = JSON.parse(text);
    else if (answer.ok && text) throw new Error();
  } catch {
    throw new Refusal(502, `${location.host} gave an answer that is not dialhome's; a proxy may be in the way`);
  }
  if (answer.ok) return json;
  // A proxy may answer 404 or 429 while the server behind it restarts, which must not end a page.
  if (!json?.code) throw new Refusal(502, `${location.host} answered with HTTP ${answer.status}`);
  const refusal = new Refusal(answer.status, json.message);
  // A key or a link that is refused leaves the present session as it is.
  if (answer.status === 401 && route !== "/console/sign-in") dispatchEvent(new CustomEvent("signed-out", { detail: refusal.message }));
  throw refusal;
}

/** @param {number} ms @returns {Promise<void>} */
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** @returns {Promise<void>} */
const visible = () =>
  new Promise((resolve) => (document.hidden ? document.addEventListener("visibilitychange", resolve, { once: true }) : resolve()));

/**
 * Repeats `refresh` until the signal comes or it gives `false`; a number from it is the next pause.
 * An outage shows in the banner and is waited out; a refusal goes to `refused`.
 * @param {AbortSignal} signal @param {number} ms
 * @param {(get: (route: string) => Promise<any>) => Promise<boolean | number | void>} refresh
 * @param {(message: string, status: number) => void} refused
 */
export async function every(signal, ms, refresh, refused) {
  const loop = {};
  signal.addEventListener("abort", () => forget(loop));
  while (!signal.aborted) {
    try {
      let hasAsked = false;
      const again = await refresh((route) => ((hasAsked = true), call("GET", route, { signal })));
      if (hasAsked) reportSuccess(loop);
      if (again === false) break;
      await pause(typeof again === "number" ? again : ms);
    } catch (error) {
      if (signal.aborted) break;
      if (error instanceof Refusal && (error.status === 0 || error.status >= 500)) {
        reportFailure(loop, error);
        await pause(RETRY_MS);
      } else {
        if (!(error instanceof Refusal)) reportError(error);
        refused(error instanceof Refusal ? error.message : "The console has failed to draw this. Reload the page.", error.status);
        break;
      }
    }
    await visible();
  }
  forget(loop);
}
