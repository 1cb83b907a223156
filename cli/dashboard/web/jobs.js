// The list of jobs, and one job in detail.

import { aside, badge, brief, button, forbidden, html, labelText, svg, table } from "./dom.js";
import { hasFiles, tasksView } from "./tasks.js";

/** @import { Grid, Job } from "./server.js" */

/** @type {(job: Job) => Element} */
function meter(job) {
  const [done = 0, all = 100] = job.progress.split("/").map((part) => Number.parseFloat(part) || 0);
  return html("progress", { value: job.phase === "Succeeded" ? 1 : done / (all || 1), "aria-label": "Progress" });
}

/** @type {(job: Job) => string} */
function rate(job) {
  const last = job.rates.at(-1);
  return last && job.phase === "Running" ? `${brief(last[1])} ${job.unit}/s` : "";
}

/** @type {(job: Job) => { peak: number, start: number, seconds: number }} */
function extent({ rates }) {
  const start = rates[0]?.[0] ?? 0;
  return { peak: Math.max(0, ...rates.map(([, rate]) => rate)), start, seconds: (rates.at(-1)?.[0] ?? 0) - start };
}

/** @type {(job: Job, size: "spark" | "chart") => Element} */
function trace(job, size) {
  const { peak, start, seconds } = extent(job);
  const points = job.rates.map(
    ([time, rate]) => `${(100 * (time - start)) / (seconds || 1)},${100 - (92 * rate) / (peak || 1)}`,
  );
  const frame = { class: size, viewBox: "0 0 100 102", preserveAspectRatio: "none", "aria-hidden": "true" };
  return svg("svg", frame, svg("polyline", { class: "trace", points: points.join(" ") }));
}

/** @type {(job: Job) => Element[]} */
function searchSpace(job) {
  const digits = job.result === "UNSAT" ? "9".repeat(64) : job.searchSpace;
  const cells = [...digits].flatMap((digit, place) => {
    const [cell, height] = [{ x: place * 8, width: 7 }, (40 * Number(digit)) / 9];
    return [
      svg("rect", { ...cell, class: "open", height: 40 }),
      svg("rect", { ...cell, class: "closed", y: 40 - height, height }),
    ];
  });
  const frame = {
    id: "space",
    viewBox: `0 0 ${digits.length * 8} 40`,
    role: "img",
    "aria-label": `${job.progress} is refuted`,
  };
  return digits ? [html("h3", {}, `Search space, ${job.progress} refuted`), svg("svg", frame, cells)] : [];
}

/** @type {(job: Job) => Element} */
function detail(job) {
  const buttons = job.hasEnded
    ? [button("answer", job.kind === "SatJob" ? "Download the answer" : "Download the results as CSV")]
    : [job.suspended ? button("resume", "Resume") : button("suspend", "Suspend")];
  if (job.hasProof) buttons.push(button("proof", "Download the proof"));
  if (hasFiles(job)) buttons.push(button("files", "Download the output files"));
  if (job.failed) buttons.push(button("retry", "Retry the failed tasks"));
  buttons.push(button("delete", job.hasEnded ? "Delete" : "Cancel"));
  const { peak, seconds } = extent(job);
  const counts = Object.entries(job.statistics ?? {}).filter(([, count]) => count > 0);
  const totals = counts.map(([name, count]) => [
    name.replace(/[A-Z]/g, " $&").toLowerCase(),
    count.toLocaleString("en"),
  ]);
  return html("section", { id: "detail", tabindex: -1, "aria-label": "The chosen job" }, [
    html("h2", {}, `${job.kind} ${job.namespace}/${job.name}`),
    html("p", {}, [badge(job.phase), ` ${job.message}`]),
    aside(labelText(job.labels)),
    html("div", { class: "controls" }, buttons),
    ...(job.kind === "GridJob" ? [tasksView(job)] : []),
    ...searchSpace(job),
    ...(seconds
      ? [
          html("h3", {}, `Rate over ${Math.round(seconds)} s, at most ${brief(peak)} ${job.unit}/s`),
          trace(job, "chart"),
        ]
      : []),
    ...(totals.length ? [html("h3", {}, "Totals"), table(["What", "Count"], totals)] : []),
  ]);
}

/**
 * @param {Grid} grid
 * @param {Job | undefined} chosen
 * @returns {Element[]}
 */
export function jobsView(grid, chosen) {
  if (["satjobs", "gridjobs"].every((kind) => grid.forbidden.includes(kind)))
    return forbidden(`jobs of ${grid.namespace}`);
  const rows = grid.jobs.map((job) => [
    html("a", { href: `#jobs/${job.uid}`, "aria-current": String(job === chosen) }, job.name),
    job.namespace,
    badge(job.phase),
    job.result ?? job.reason,
    job.peers,
    html("span", { class: "whole" }, [meter(job), job.result === "SAT" ? "" : job.progress]),
    rate(job) && !grid.outage ? html("span", { class: "whole" }, [trace(job, "spark"), rate(job)]) : "",
  ]);
  const list = html("section", { class: "wide" }, [
    html("h2", {}, "Jobs"),
    rows.length
      ? table(["Name", "Namespace", "Phase", "Status", "Peers", "Progress", "Rate"], rows)
      : html("p", {}, "There are no jobs."),
    aside(grid.unlistedJobs ? `${grid.unlistedJobs} older jobs are not listed.` : ""),
    aside(`Drop a CNF file anywhere to solve it in the namespace ${grid.namespace}.`),
  ]);
  return chosen ? [list, detail(chosen)] : [list];
}
