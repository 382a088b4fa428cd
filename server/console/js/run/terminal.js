// Turns what a program printed for a terminal into lines of styled text. No code in it does more than that.

/** Text in one style. `classes` are from this file alone. @typedef {{text: string, stream: string, classes: string}} Piece */
/** `offset` is about where in the output it began. @typedef {{pieces: Piece[], length: number, offset: number, end: string}} Line */
/** @typedef {{colour?: string, background?: string, bold?: boolean, dim?: boolean, italic?: boolean, underline?: boolean}} Style */

const COLOURS = ["grey", "red", "green", "yellow", "blue", "magenta", "cyan", "plain"];
/** A longer line goes on in another, so that no redrawing costs much. */
const LONGEST_LINE = 10_000;
/** No program redraws more than a screen. */
const FURTHEST_UP = 100;
const LONGEST_CODE = 2000;

/* eslint-disable no-control-regex -- These are what terminals are told with. */
const CODES = /\x1b\[([0-?]*)[ -/]*([@-~])|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]|[\x00-\x08\x0a-\x1f\x7f-\x9f]/g;
const UNFINISHED_CODE = /\x1b(?:\[[0-?]*[ -/]*|[\]PX^_][^\x07\x1b\n]*\x1b?|[ -/]*)$/;
/* eslint-enable no-control-regex */

/** The nearest of the eight, which the style sheet keeps readable in both themes. @param {number[]} rgb @returns {string} */
function nearest(rgb) {
  const [least, most] = [Math.min(...rgb), Math.max(...rgb)];
  if (most - least < 40) return most > 170 ? "plain" : "grey";
  return COLOURS[rgb.reduce((index, part, place) => index + (part - least > (most - least) / 2 ? 1 << place : 0), 0)];
}

/** Takes the numbers that follow 38 or 48. @param {number[]} numbers @returns {string | undefined} */
function extendedColour(numbers) {
  if (numbers.shift() === 2) return nearest([0, 0, 0].map(() => numbers.shift() ?? 0));
  const index = numbers.shift() ?? 0;
  if (index < 16) return COLOURS[index % 8];
  if (index > 231) return index > 247 ? "plain" : "grey";
  return nearest([36, 6, 1].map((step) => (Math.floor((index - 16) / step) % 6) * 51));
}

/** @type {Record<number, Style>} */
const SWITCHES = {
  1: { bold: true },
  2: { dim: true },
  3: { italic: true },
  4: { underline: true },
  22: { bold: false, dim: false },
  23: { italic: false },
  24: { underline: false },
  39: { colour: undefined },
  49: { background: undefined },
};

/** @param {Style} before @param {string} parameters Of a code that ends in `m`. @returns {Style} */
function restyled(before, parameters) {
  let style = { ...before };
  const numbers = parameters.replace("2::", "2:").split(/[;:]/).map(Number);
  for (let code = numbers.shift(); code !== undefined; code = numbers.shift()) {
    const [tens, unit] = [Math.floor(code / 10), code % 10];
    if (code === 0) style = {};
    else if (code in SWITCHES) Object.assign(style, SWITCHES[code]);
    else if (tens === 3 || tens === 9) style.colour = unit === 8 ? extendedColour(numbers) : COLOURS[unit];
    else if (tens === 4 || tens === 10) style.background = unit === 8 ? extendedColour(numbers) : COLOURS[unit];
  }
  return style;
}

/** @param {Style} style @returns {string} */
const classesOf = ({ colour, background, ...switches }) =>
  [colour && `ansi-${colour}`, background && `on-${background}`, ...Object.entries(switches).map(([name, isOn]) => isOn && name)].filter(Boolean).join(".");

export class Terminal {
  /** @type {Line[]} */
  lines = [{ pieces: [], length: 0, offset: 0, end: "\n" }];
  /** The first line that has changed since the reader last reset this. */
  firstChanged = 0;
  #row = 0;
  #offset = 0;
  /** Each stream has its own style, and its own half of a code or a character. */
  #streams = { stdout: Terminal.#newStream(), stderr: Terminal.#newStream() };

  static #newStream() {
    return { decoder: new TextDecoder(), held: "", style: /** @type {Style} */ ({}), hasReturned: false };
  }

  /** @param {"stdout" | "stderr"} stream @param {Uint8Array} bytes @param {number} offset */
  write(stream, bytes, offset) {
    const state = this.#streams[stream];
    const whole = state.held + state.decoder.decode(bytes, { stream: true });
    state.held = whole.slice(-LONGEST_CODE).match(UNFINISHED_CODE)?.[0] ?? "";
    const text = whole.slice(0, whole.length - state.held.length);
    this.#offset = offset;
    let done = 0;
    for (const { 0: code, 1: parameters, 2: letter, index } of text.matchAll(CODES)) {
      this.#print(stream, text.slice(done, index));
      this.#obey(stream, letter ?? code, parameters);
      done = index + code.length;
    }
    this.#print(stream, text.slice(done));
  }

  /** A line of the console's own. @param {string} text */
  note(text) {
    this.#moveTo(this.lines.length - 1);
    if (this.#line().length) this.#moveTo(this.#row + 1);
    this.#line().pieces.push({ text, stream: "note", classes: "" });
    this.#moveTo(this.#row + 1);
    this.#streams = { stdout: Terminal.#newStream(), stderr: Terminal.#newStream() };
  }

  /** Forgets the first lines. @param {number} count */
  drop(count) {
    this.lines.splice(0, count);
    this.#row = Math.max(0, this.#row - count);
    this.firstChanged = Math.max(0, this.firstChanged - count);
  }

  /** The cursor's, to be changed. @returns {Line} */
  #line() {
    this.firstChanged = Math.min(this.firstChanged, this.#row);
    return this.lines[this.#row];
  }

  /** @param {number} row */
  #moveTo(row) {
    this.#row = Math.max(0, this.lines.length - 1 - FURTHEST_UP, Math.min(row, this.lines.length));
    this.lines[this.#row] ??= { pieces: [], length: 0, offset: this.#offset, end: "\n" };
    this.firstChanged = Math.min(this.firstChanged, Math.max(0, this.#row - 1));
  }

  /** What the other stream has on the line stays. @param {string} stream */
  #erase(stream) {
    const line = this.#line();
    line.pieces = line.pieces.filter((piece) => piece.stream !== stream);
    line.length = line.pieces.reduce((sum, { text }) => sum + text.length, 0);
  }

  /** @param {"stdout" | "stderr"} stream @param {string} text */
  #print(stream, text) {
    if (!text) return;
    const state = this.#streams[stream];
    // A progress line draws itself anew after each return, so only its last state counts.
    if (state.hasReturned) this.#erase(stream);
    state.hasReturned = false;
    if (this.#line().length > LONGEST_LINE) {
      this.#line().end = "";
      this.#moveTo(this.#row + 1);
    }
    const [line, classes] = [this.#line(), classesOf(state.style)];
    const last = line.pieces.at(-1);
    if (last?.stream === stream && last.classes === classes) last.text += text;
    else line.pieces.push({ text, stream, classes });
    line.length += text.length;
  }

  /** @param {"stdout" | "stderr"} stream @param {string} code A control character, or a code's last letter. @param {string} [parameters] */
  #obey(stream, code, parameters = "") {
    const state = this.#streams[stream];
    const steps = Number(parameters) || 1;
    if (code === "m") {
      if (/^[\d;:]*$/.test(parameters)) state.style = restyled(state.style, parameters);
    } else if (code === "\r" || (code === "G" && steps === 1)) {
      state.hasReturned = true;
    } else if (code === "K") {
      if (state.hasReturned || Number(parameters) > 0) this.#erase(stream);
    } else if (code === "\b") {
      const last = this.#line().pieces.at(-1);
      if (last?.stream === stream) last.text = last.text.slice(0, -1);
    } else if (code === "\n") {
      this.#moveTo(this.#row + 1);
      Object.values(this.#streams).forEach((one) => (one.hasReturned = false));
      state.hasReturned = true;
    } else if (["A", "F", "B", "E"].includes(code)) {
      this.#moveTo(Math.min(this.lines.length - 1, this.#row + ("AF".includes(code) ? -steps : steps)));
      state.hasReturned = true;
    }
  }
}
