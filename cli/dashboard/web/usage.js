// Who has used the grid, as stacked bars over time.

import { aside, brief, html, svg, table } from "./dom.js";
import { describe } from "./notices.js";
import { poll } from "./server.js";

/** @typedef {{ hour: number, name: string, cores: number, gpus: number, lost: number }} Row */
/** @typedef {{ namespace: string | null, first: number, step: number, bars: number, lostDays: number, rows: Row[] }} Usage */

const SPANS = { 2: "2 days", 30: "30 days", 365: "a year" };
const SUBJECTS = { namespace: "namespace", user: "user", peer: "peer" };
/** The heaviest get a colour each, and the rest share the last. */
const COLOURS = ["accent", "good", "slow", "held", "bad", "faint"];
const [WIDTH, HEIGHT, MARGIN] = [900, 220, 24];
const LISTED = 100;
const PERIOD_MS = 10_000;

let choice = { days: "30", by: "namespace" };
/** @type {Usage | string} */
let usage = "Reading the accounts.";
let asked = 0;

/** @type {(days: string, by: string) => void} */
export function chooseUsage(days, by) {
  [choice, asked] = [{ days, by }, 0];
}

export async function readUsage() {
  if (Date.now() < asked + PERIOD_MS) return;
  asked = Date.now();
  const wanted = choice;
  const read = await poll("usage", wanted).catch(describe);
  if (wanted === choice) usage = /** @type {Usage | string} */ (read);
}

/** @type {(id: string, label: string, options: Record<string, string>, chosen: string) => Element} */
function menu(id, label, options, chosen) {
  const entries = Object.entries(options).map(([value, text]) =>
    html("option", value === chosen ? { value, selected: "" } : { value }, text),
  );
  return html("label", {}, [`${label} `, html("select", { id }, entries)]);
}

/** @type {(rows: Row[], amount: "cores" | "gpus" | "lost") => number} */
const sum = (rows, amount) => rows.reduce((total, row) => total + row[amount], 0);
/** @type {(hour: number) => string} */
const time = (hour) => `${new Date(hour * 3_600_000).toISOString().slice(0, 16).replace("T", " ")} UTC`;
/** @type {(rank: number) => string} */
const colour = (rank) => `var(--${COLOURS[Math.min(rank, COLOURS.length - 1)]})`;

/** @type {(usage: Usage, names: string[]) => Element} */
function chart({ rows, first, step, bars }, names) {
  const periods = [...Map.groupBy(rows, (row) => row.hour)];
  const most = Math.max(...periods.map(([, rows]) => sum(rows, "cores")), 1e-6);
  const ranks = new Map(names.map((name, rank) => [name, Math.min(rank, COLOURS.length - 1)]));
  const boxes = periods.flatMap(([hour, rows]) => {
    let y = HEIGHT - MARGIN;
    const parts = [...Map.groupBy(rows, (row) => ranks.get(row.name) ?? 0)].sort(([a], [b]) => a - b);
    return parts.map(([rank, rows]) => {
      const height = (Math.max(sum(rows, "cores"), 0) / most) * (HEIGHT - 2 * MARGIN);
      y -= height;
      const place = { x: (((hour - first) / step) * WIDTH) / bars, y, width: (0.85 * WIDTH) / bars, height };
      const name = rows.length > 1 ? "others" : rows[0]?.name;
      const title = svg("title", {}, `${time(hour)}, ${name}: ${brief(sum(rows, "cores"))} core-hours`);
      return svg("rect", { ...place, fill: colour(rank) }, title);
    });
  });
  /** @type {(x: number, y: number, anchor: string, text: string) => Element} */
  const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor, fill: "var(--faint)" }, text);
  return svg(
    "svg",
    { id: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "Core-hours over time" },
    [
      ...boxes,
      svg("path", { d: `M0 ${MARGIN}H${WIDTH}M0 ${HEIGHT - MARGIN}H${WIDTH}`, stroke: "var(--line)" }),
      label(0, MARGIN - 8, "start", `${brief(most)} core-hours ${step === 1 ? "an hour" : "a day"}`),
      label(0, HEIGHT - 4, "start", time(first)),
      label(WIDTH, HEIGHT - 4, "end", "now"),
    ],
  );
}

/** @type {() => Element[]} */
export function usageView() {
  const controls = html("div", { class: "controls" }, [
    menu("days", "Over", SPANS, choice.days),
    menu("by", "by", SUBJECTS, choice.by),
  ]);
  if (typeof usage === "string") return [html("section", {}, [controls, aside(usage)])];
  const subjects = [...Map.groupBy(usage.rows, (row) => row.name)];
  subjects.sort(([, a], [, b]) => sum(b, "cores") - sum(a, "cores"));
  const lines = subjects.slice(0, LISTED).map(([name, rows], rank) => {
    const mark = svg("svg", { width: 10, height: 10 }, svg("rect", { width: 10, height: 10, fill: colour(rank) }));
    return [[mark, ` ${name}`], brief(sum(rows, "cores")), brief(sum(rows, "gpus")), brief(sum(rows, "lost"))];
  });
  const names = subjects.map(([name]) => name);
  const shown = [chart(usage, names), table(["Name", "Core-hours", "GPU-hours", "Lost to evictions"], lines)];
  return [
    html("section", {}, [
      controls,
      aside(usage.namespace ? `The use of the namespace ${usage.namespace}.` : "The use of all namespaces."),
      ...(usage.lostDays ? [aside(`The hub has lost the accounts of ${usage.lostDays} days.`)] : []),
      ...(lines.length ? shown : [aside("Nothing has run in this time.")]),
    ]),
  ];
}
