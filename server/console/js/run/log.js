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
/** Very short lines cost a page more than their bytes say. */
const BYTES_FOR_A_LINE = 16;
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
  /** What the reader has asked for, until the next update. @type {"earlier" | "start" | "end" | null} */
  #request = null;
  /** Whether the start is shown, and not the end. */
  #showsStart = false;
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

  /** Whether an update has anything to do for a step that has ended. @returns {boolean} */
  get hasRequest() {
    return this.#request !== null;
  }

  /** @param {Get} get @param {Step} step As it is now. @param {boolean} isOpen */
  async update(get, step, isOpen) {
    const [text, request] = [this.#text, this.#request];
    if (this.#showsStart && !request) return;
    const fromBottom = text.scrollHeight - text.scrollTop;
    const staysAtEnd = request === "end" || (!request && fromBottom - text.clientHeight < 30);
    const room = request === "earlier" ? Math.min(MOST_BYTES, this.#room * 4) : this.#room;
    let from = Math.max(this.#end, staysAtEnd ? step.output_bytes - room : 0);
    if (request) from = request === "start" ? 0 : Math.max(0, Math.max(this.#end, step.output_bytes) - room);
    const chunks = await this.#fetch(get, from, request === "start" ? 1 : isOpen && !request ? 4 : Infinity);

    // A step may print faster than a page can draw, and only its end is wanted.
    const last = chunks.at(-1)?.offset ?? 0;
    const wanted = request === "start" ? chunks : chunks.filter(({ offset }) => last - offset <= (staysAtEnd ? room : 2 * MOST_BYTES));
    if (wanted.length < chunks.length) from = wanted[0].offset;
    if (request || from !== this.#end) this.#restartAt(from);
    [this.#room, this.#showsStart] = [room, request === "start"];
    if (this.#request === request) this.#request = null;
    wanted.forEach((chunk) => this.#add(chunk));
    // Someone who has scrolled up keeps their place, but not without bound.
    if (this.#showsStart) this.#terminal.lines.splice(MOST_BYTES / BYTES_FOR_A_LINE / 4);
    else this.#forgetOldLines(staysAtEnd || request ? room : MOST_BYTES);
    this.#draw();
    this.#drawActions(isOpen);
    if (staysAtEnd) text.scrollTop = text.scrollHeight;
    else if (request) text.scrollTop = request === "start" ? 0 : text.scrollHeight - fromBottom - text.clientHeight / 2;
  }

  /** @param {Get} get @param {number} from @param {number} pages The most, of about 1 MiB each. @returns {Promise<Output[]>} */
  async #fetch(get, from, pages) {
    const chunks = [];
    for (let after = from, left = pages; left > 0; left--) {
      const { items, next } = await get(`${this.#run}/output${query({ node: this.#step.node_id, step: this.#step.number, after, limit: 1000 })}`);
      chunks.push(...items);
      if (next === null) break;
      after = Number(next);
    }
    return chunks;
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
      this.#followsCut ||= isFirst;
      this.#terminal.note(isFirst ? "[The middle of the output was not kept. This is its end.]" : `[${bytes(offset - this.#end)} of output were not kept here]`);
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

  /** @param {number} room In bytes. */
  #forgetOldLines(room) {
    const { lines } = this.#terminal;
    let [kept, size] = [0, 0];
    while (kept < Math.min(lines.length, room / BYTES_FOR_A_LINE) && size < 2 * room) size += lines[lines.length - ++kept].length + 1;
    const blocks = Math.floor((lines.length - kept) / BLOCK_LINES);
    if (!blocks) return;
    this.#terminal.drop(blocks * BLOCK_LINES);
    [...this.#text.children].slice(0, blocks).forEach((one) => one.remove());
    this.#start = Math.max(1, lines[0].offset);
    this.#followsCut = false;
  }

  /** @param {boolean} isOpen */
  #drawActions(isOpen) {
    /** @param {string} label @param {"earlier" | "start" | "end"} request @returns {import("../types.js").Child} */
    const ask = (label, request) => button(label, () => (this.#request = request));
    const canGoBack = this.#room < MOST_BYTES && !this.#followsCut;
    fill(this.#above, this.#showsStart
      ? [ask("Show the end", "end"), h("span.summary", {}, "This is the start. The download has all that was kept.")]
      : this.#start > 0 && [canGoBack && ask("Load earlier output", "earlier"), ask("Show the start", "start")]);
    this.#text.hidden = !this.#end;
    const nothing = h("span.summary", {}, isOpen ? "No output so far." : "It printed nothing.");
    fill(this.#below, this.#end ? button("Download the output", () => this.#download().catch((error) => announce(`The download failed: ${error.message}`))) : nothing);
  }

  /** The bytes as they were printed. */
  async #download() {
    /** @type {BlobPart[]} */
    const parts = [];
    let end = 0;
    for (const chunk of await this.#fetch((route) => call("GET", route), 0, Infinity)) {
      const raw = bytesOf(chunk);
      if (chunk.offset > end) parts.push(`\n[${chunk.offset - end} bytes of output were not kept here]\n`);
      parts.push(raw);
      end = chunk.offset + raw.length;
    }
    const href = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
    h("a", { href, download: `${this.#run.split("/").pop()}-${this.#step.node}-step-${this.#step.number}.log` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
}
