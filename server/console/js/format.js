// Figures and times, in words.

/** @param {number} count @returns {string} */
export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, count)) / 10));
  const figure = count / 1024 ** power;
  return `${figure.toFixed(power && figure < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} share @returns {string} */
export const percent = (share) => `${Math.round(share)}%`;

/** @param {number} ms @returns {string} */
export function span(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  const [size, unit] = [[172_800_000, "d"], [7_200_000, "h"], [120_000, "min"]].find(([least]) => ms >= least) ?? [2000, "s"];
  return `${Number((ms / (size / 2)).toFixed(ms < 10_000 ? 1 : 0))} ${unit}`;
}

/** @param {string} time @returns {string} */
export function fromNow(time) {
  const ms = Date.now() - Date.parse(time);
  if (Math.abs(ms) < 10_000) return "just now";
  return ms > 0 ? `${span(ms)} ago` : `in ${span(-ms)}`;
}

/** @param {number | string} time @returns {string} */
export function clock(time) {
  const date = new Date(time);
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return date.toLocaleString(undefined, { ...day, hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
}

/** @param {number} number @param {string} noun @returns {string} */
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** @param {string} code @returns {string} */
export const words = (code) => code.replaceAll("_", " ");

/** @param {object} sample @returns {number | undefined} */
export const memoryShare = (sample) =>
  sample.memory_total_bytes ? (100 * sample.memory_used_bytes) / sample.memory_total_bytes : undefined;

/** Of the fullest filesystem, by space or inodes. @param {object} sample @returns {number | undefined} */
export function diskShare(sample) {
  const used = (free, all) => (all ? 100 - (100 * free) / all : 0);
  const shares = (sample.filesystems ?? []).flatMap((one) => [used(one.free_bytes, one.size_bytes), used(one.free_inodes, one.inodes)]);
  return shares.length ? Math.max(...shares) : undefined;
}
