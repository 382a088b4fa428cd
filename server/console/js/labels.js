// Labels as people type them.

/**
 * Commas part labels, and so does a space before `KEY=`. Other spaces belong to the value.
 * @param {string} text Such as `role=web, zone=a` or `role=web zone=a`.
 * @returns {Map<string, string>}
 */
function read(text) {
  /** @type {Map<string, string>} */
  const labels = new Map();
  for (const pair of text.split(/,|(?<![=\s])\s+(?=[^\s=,]+\s*=)|(?<==)\s+(?=[^\s=,]+=)/).map((part) => part.trim()).filter(Boolean)) {
    const at = pair.indexOf("=");
    if (at < 1) throw new Error(`\`${pair}\` is not a label; write KEY=VALUE, such as \`role=web, zone=a\``);
    const key = pair.slice(0, at).trim();
    if (labels.has(key)) throw new Error(`the label \`${key}\` is given twice; keep one`);
    labels.set(key, pair.slice(at + 1).trim());
  }
  return labels;
}

/** @param {string} text @returns {Record<string, string>} */
export const parseLabels = (text) => Object.fromEntries(read(text));

/**
 * The labels that an operator has given, as text. Those that the node claims are not an operator's to change.
 * @param {Record<string, string>} labels
 * @returns {string}
 */
export const labelsAsText = (labels) =>
  Object.entries(labels).filter(([key]) => !key.startsWith("self.")).map((pair) => pair.join("=")).join(", ");

/**
 * Only what was edited, so that a change made elsewhere meanwhile stays. Null removes a label.
 * @param {Record<string, string>} shown The labels when the dialog opened.
 * @param {string} text What the field holds now.
 * @returns {Record<string, string | null>}
 */
export function editedLabels(shown, text) {
  // The command can set a value that reads as two labels. Left as it is, it stays one.
  const before = labelsAsText(shown).split(", ").filter(Boolean);
  const parts = text.split(",").map((part) => part.trim());
  const keyOf = (/** @type {string} */ pair) => pair.slice(0, pair.indexOf("="));
  const kept = before.filter((pair) => parts.includes(pair)).map(keyOf);
  const typed = read(parts.filter((part) => !before.includes(part)).join(","));
  const twice = kept.find((key) => typed.has(key));
  if (twice) throw new Error(`the label \`${twice}\` is given twice; keep one`);
  const removed = before.map(keyOf).filter((key) => !kept.includes(key) && !typed.has(key));
  const changed = [...typed].filter(([key, value]) => !before.includes(`${key}=${value}`));
  return Object.fromEntries([...removed.map((key) => [key, null]), ...changed]);
}
