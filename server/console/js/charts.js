// A machine's figures over time, with its steps marked.

import { h } from "./dom.js";
import { bytes, clock, diskShare, memoryShare, percent, span } from "./format.js";
import { tone } from "./parts.js";

const [WIDTH, HEIGHT] = [1000, 100];
// The server keeps old samples only as the peaks of this long.
const OLD_STEP_MS = 300_000;
const rate = (count) => `${bytes(count)}/s`;
const SHARE = { show: percent, least: 100 };
const CHARTS = [
  { title: "CPU", ...SHARE, lines: { busy: "cpu_percent", iowait: "cpu_iowait_percent", steal: "cpu_steal_percent" } },
  { title: "Pressure", ...SHARE, lines: { CPU: "pressure_cpu_percent", "I/O": "pressure_io_percent", memory: "pressure_memory_percent" } },
  { title: "Space", ...SHARE, lines: { memory: memoryShare, "fullest disk": diskShare } },
  { title: "Load", show: (load) => load.toFixed(1), least: 1, lines: { "1 min": "load1" } },
  { title: "Disk", show: rate, least: 1 << 20, lines: { read: "disk_read_bytes_per_second", written: "disk_written_bytes_per_second" } },
  { title: "Network", show: rate, least: 1 << 10, lines: { in: "network_received_bytes_per_second", out: "network_sent_bytes_per_second" } },
];

/** @typedef {{from: number, until: number}} Window */

/** The line breaks where samples are missing. @param {number[][]} points @param {(time: number) => number} x @param {number} top @returns {string} */
function trace(points, x, top) {
  const gaps = points.slice(1).map(([time], index) => time - points[index][0]).sort((one, other) => one - other);
  const longest = Math.max(35_000, 3 * (gaps[gaps.length >> 1] ?? 0));
  const segments = points.map(([time, value], index) => {
    const place = `${x(time).toFixed(1)} ${(HEIGHT - 1 - ((HEIGHT - 2) * value) / top).toFixed(1)}`;
    return index && time - points[index - 1][0] <= longest ? `L${place}` : `M${place}h0`;
  });
  return segments.join("");
}

/** @param {object} chart @param {object[]} samples @param {object[]} steps @param {Window} window @returns {import("./dom.js").Child} */
function draw({ title, show, least, lines }, samples, steps, { from, until }) {
  const x = (time) => (WIDTH * (time - from)) / Math.max(1, until - from);
  const series = Object.entries(lines).map(([name, source]) => {
    const points = samples.map((sample) => [Date.parse(sample.time), typeof source === "string" ? sample[source] : source(sample)]);
    return { name, points: points.filter(([, value]) => value != null) };
  }).filter(({ points }) => points.length);
  if (!series.length) return null;
  const top = series.flatMap(({ points }) => points).reduce((most, [, value]) => Math.max(most, value), least);

  const legend = (time) =>
    series.map(({ name, points }, index) => {
      const highest = () => points.reduce((most, point) => (point[1] > most[1] ? point : most));
      const [, value] = time < Infinity ? (points.findLast(([at]) => at <= time) ?? points[0]) : highest();
      return h(`span.line${index}`, {}, `${name} ${show(value)}`);
    });
  const read = (event, time) => event.currentTarget.parentNode.querySelector(".legend").replaceChildren(time < Infinity ? clock(time) : "peak", ...legend(time));
  const onpointermove = (event) => {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    read(event, from + ((until - from) * (event.clientX - left)) / width);
  };
  const marks = steps.filter((step) => step.started_at).map((step) => {
    const [start, end] = [x(Date.parse(step.started_at)), x(step.finished_at ? Date.parse(step.finished_at) : until)];
    const box = { x: Math.min(start, WIDTH - 5), width: Math.max(5, end - start), height: HEIGHT };
    return end >= 0 && h(`rect.${tone(step.status)}`, box, h("title", {}, `${step.name}: ${step.status}`));
  });
  const label = `${title}, at its peak: ${legend(Infinity).map((one) => one.textContent).join(", ")}`;
  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": label };
  return h("figure", {},
    h("figcaption", {}, h("strong", {}, title), h("span.legend", {}, "peak", legend(Infinity))),
    h("svg", { ...frame, onpointermove, onpointerleave: (event) => read(event, Infinity) }, marks,
      series.map(({ points }, index) => h(`path.line${index}`, { d: trace(points, x, top) })).reverse()),
    h("div.axis", {}, h("span", {}, clock(from)), h("span", {}, `0 to ${show(top)}`), h("span", {}, clock(until))));
}

/** @param {object[]} samples @param {object[]} steps @param {number} [until] @param {number} [thinned] Each sample has the peaks of this many ms. @returns {import("./dom.js").Child} */
export function charts(samples, steps, until, thinned = 0) {
  if (!samples.length) return h("p.summary", {}, "There are no samples for this time.");
  const window = { from: Date.parse(samples[0].time), until: Math.max(until ?? 0, Date.parse(samples.at(-1).time)) };
  const gaps = samples.slice(1).map(({ time }, index) => Date.parse(time) - Date.parse(samples[index].time));
  const mayBeOld = thinned < OLD_STEP_MS && gaps.some((gap) => gap > OLD_STEP_MS / 2);
  return [
    h("div.charts", {}, CHARTS.map((chart) => draw(chart, samples, steps, window))),
    h("p.summary.caption", {},
      thinned ? `Each point is the peak of ${span(thinned)}, not an average.` : "Each point is one sample.",
      mayBeOld && " Old samples are kept only as peaks of 5 min.", " Shaded bands are steps."),
  ];
}
