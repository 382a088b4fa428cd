// One step's output: its end as it comes, earlier parts when asked, and all of it as a file.

import { call, query } from "../api.js";
import { announce } from "../banners.js";
import { fill, h } from "../dom.js";
import { bytes } from "../format.js";
import { button } from "../parts.js";
import { Terminal } from "./terminal.js";

/** @typedef {import("../types.js").Get} Get */
/** @typedef {import("../types.js").Output} Output */
/** @typedef {import("../types.js").Step} Step */

const FIRST_BYTES = 256 << 10;
/** A page grows sluggish beyond this. */
const MOST_BYTES = 4 << 20;
/** Lines are drawn in blocks, so that a long log needs few elements and a change redraws little. */
const BLOCK_LINES = 200;

/** @param {Output} chunk @returns {Uint8Array<ArrayBuffer>} */
const bytesOf = ({ data }) => Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0));

/** @param {import("./terminal.js").Line[]} lines @param {boolean} isLast @returns {HTMLElement} */
function block(lines, isLast) {
  /** @type {{name: string, text: string}[]} */
  const runs = [];
  /** @param {string} name @param {string} text */
  const add = (name, text) => {
    const last = runs.at(-1);
    if (last?.name === name) last.text += text;
    else runs.push({ name, text });
  };
  lines.forEach(({ pieces, end }, index) => {
    for (const { stream, classes, text } of pieces) add(["span", stream, classes].filter(Boolean).join("."), text);
    if (!isLast || index < lines.length - 1) add(runs.at(-1)?.name ?? "span", end);
  });
  return h("span", {}, runs.map(({ name, text }) => h(name, {}, text)));
}

export class Log {
  #text = h("pre.output", { tabindex: 0, role: "log", "aria-label": "Output" });
  #above = h("div.actions");
  #below = h("div.actions");
  element = h("div", {}, this.#above, this.#text, this.#below);
  #terminal = new Terminal();
  /** The offsets of what is shown. */
  #start = 0;
  #end = 0;
  #room = FIRST_BYTES;
  #wantsEarlier = false;
  /** Whether what is shown begins where the server has cut the output. */
  #followsCut = false;
  #run;
  #step;

  /** @param {string} run Its route. @param {Step} step */
  constructor(run, step) {
    this.#run = run;
    this.#step = step;
    this.#start = this.#end = Math.max(0, step.output_bytes - FIRST_BYTES);
  }

  /** @param {Get} get @param {number} after @returns {Promise<{items: Output[], next: string | null}>} */
  #page(get, after) {
    return get(`${this.#run}/output${query({ node: this.#step.node_id, step: this.#step.number, after, limit: 1000 })}`);
  }

  /** Whether an update has anything to fetch for a step that has ended. @returns {boolean} */
  get wantsEarlier() {
    return this.#wantsEarlier;
  }

  /** @param {Get} get @param {Step} step As it is now. @param {boolean} isOpen */
  async update(get, step, isOpen) {
    const text = this.#text;
    const fromBottom = text.scrollHeight - text.scrollTop;
    const isGoingBack = this.#wantsEarlier;
    const staysAtEnd = !isGoingBack && fromBottom - text.clientHeight < 30;
    if (isGoingBack) {
      this.#room = Math.min(MOST_BYTES, this.#room * 4);
      this.#restartAt(this.#followsCut ? 0 : Math.max(0, Math.min(this.#start - FIRST_BYTES, this.#end - this.#room)));
    } else if (step.output_bytes - this.#end > 4 * this.#room) {
      // The step prints faster than a page can follow.
      this.#restartAt(step.output_bytes - this.#room);
    }
    for (let pages = 0, more = true; more && (!isOpen || isGoingBack || pages < 4); pages++) {
      const { items, next } = await this.#page(get, this.#end);
      items.forEach((chunk) => this.#add(chunk));
      more = next !== null;
    }
    this.#draw();
    if (staysAtEnd) this.#forgetOldLines();
    this.#wantsEarlier &&= !isGoingBack;
    this.#drawActions(isOpen);
    if (staysAtEnd) text.scrollTop = text.scrollHeight;
    else if (isGoingBack) text.scrollTop = text.scrollHeight - fromBottom - text.clientHeight / 2;
    // Someone who has scrolled up keeps their place, but not without bound.
    else if (this.#end - this.#start > 2 * MOST_BYTES) this.#forgetOldLines();
  }

  /** @param {number} offset */
  #restartAt(offset) {
    this.#terminal = new Terminal();
    this.#start = this.#end = offset;
    this.#followsCut = false;
  }

  /** @param {Output} chunk */
  #add(chunk) {
    const { stream, offset } = chunk;
    const raw = bytesOf(chunk);
    const isFirst = this.#end === this.#start;
    if (offset > this.#end) {
      this.#followsCut ||= isFirst && this.#start > 0;
      this.#terminal.note(isFirst ? "[The output before this was not kept]" : `[${bytes(offset - this.#end)} of output were not kept here]`);
    }
    if (isFirst) this.#start = Math.min(this.#start, offset);
    this.#terminal.write(stream, isFirst ? raw : raw.subarray(Math.max(0, this.#end - offset)), offset);
    this.#end = offset + raw.length;
  }

  #draw() {
    const { lines, firstChanged } = this.#terminal;
    if (firstChanged === Infinity) return;
    const first = Math.floor(firstChanged / BLOCK_LINES);
    const fresh = [];
    for (let at = first * BLOCK_LINES; at < lines.length; at += BLOCK_LINES) {
      fresh.push(block(lines.slice(at, at + BLOCK_LINES), at + BLOCK_LINES >= lines.length));
    }
    const old = [...this.#text.children].slice(first);
    // In place where it can be, so that a selection outlasts new output.
    fresh.forEach((one, index) => (old[index] ? fill(old[index], ...one.childNodes) : this.#text.append(one)));
    old.slice(fresh.length).forEach((one) => one.remove());
    this.#terminal.firstChanged = Infinity;
  }

  #forgetOldLines() {
    const { lines } = this.#terminal;
    const sizeOf = (/** @type {number} */ from) => lines.slice(from).reduce((sum, { length }) => sum + length + 1, 0);
    for (let size = sizeOf(0); lines.length > BLOCK_LINES && size > 2 * this.#room; ) {
      size -= lines.slice(0, BLOCK_LINES).reduce((sum, { length }) => sum + length + 1, 0);
      this.#terminal.drop(BLOCK_LINES);
      this.#text.firstChild?.remove();
      this.#start = Math.max(1, lines[0].offset);
      this.#followsCut = false;
    }
  }

  /** @param {boolean} isOpen */
  #drawActions(isOpen) {
    const earlier = button("Load earlier output", () => (this.#wantsEarlier = true));
    const hint = h("span.summary", {}, "The page shows no more than this. The download has the rest.");
    fill(this.#above, this.#start > 0 && (this.#room < MOST_BYTES ? earlier : hint));
    this.#text.hidden = !this.#end;
    const nothing = h("span.summary", {}, isOpen ? "No output so far." : "It printed nothing.");
    fill(this.#below, this.#end ? button("Download the output", () => this.#download().catch((error) => announce(`The download failed: ${error.message}`))) : nothing);
  }

  /** The bytes as they were printed. */
  async #download() {
    /** @type {BlobPart[]} */
    const parts = [];
    for (let end = 0, more = true; more; ) {
      const { items, next } = await this.#page((route) => call("GET", route), end);
      for (const chunk of items) {
        const raw = bytesOf(chunk);
        if (chunk.offset > end) parts.push(`\n[${chunk.offset - end} bytes of output were not kept here]\n`);
        parts.push(raw);
        end = chunk.offset + raw.length;
      }
      more = next !== null;
    }
    const href = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
    h("a", { href, download: `${this.#run.split("/").pop()}-${this.#step.node}-step-${this.#step.number}.log` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
}
