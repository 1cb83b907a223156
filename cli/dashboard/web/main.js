// The page's state, its polling, and what the user does to a job.

import { age, part, update } from "./dom.js";
import { jobsView } from "./jobs.js";
import { chooseGroup, networkView, survey } from "./network.js";
import { describe, notify } from "./notices.js";
import { peersView } from "./peers.js";
import { plansView } from "./plans.js";
import { call, download, poll, takeKey } from "./server.js";
import { enableSubmitting } from "./submit.js";
import { follow, listTasks, stopFollowing } from "./tasks.js";
import { chooseUsage, readUsage, usageView } from "./usage.js";

/** @import { Grid, Job } from "./server.js" */

const PERIOD_MS = 1000;

/** @type {Grid | undefined} */
let grid;
/** When the server last answered, in milliseconds since 1970. */
let heard = 0;
let filter = "";

/** @type {(id: string, text: string) => void} */
const say = (id, text) => update(part(id), text ? [new Text(text)] : []);
/** @type {() => string} */
const view = () => location.hash.slice(1).split("/")[0] || "jobs";
/** @type {() => Job | undefined} */
const chosen = () => grid?.jobs.find((job) => location.hash === `#jobs/${job.uid}`);

/** @type {(grid: Grid) => string} */
function summary({ peers, outage }) {
  const ready = peers.filter((peer) => peer.state === "Ready");
  const [busy, threads] = [ready.reduce((sum, it) => sum + it.busy, 0), ready.reduce((sum, it) => sum + it.threads, 0)];
  const text = `${ready.length} of ${peers.length} peers ready, ${busy} of ${threads} threads busy`;
  return peers.length ? `${outage ? "Last known: " : ""}${text}` : "";
}

function render() {
  if (!grid) return;
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.getAttribute("href") === `#${view()}` ? "page" : "false");
  }
  const { outage } = grid;
  const old = outage?.seconds == null ? "may be out of date" : `is ${age(outage.seconds)} old`;
  say("outage", outage ? `${outage.cause} What is shown ${old}.` : "");
  say("summary", summary(grid));
  document.body.classList.toggle("stale", Boolean(outage));
  const main = part("view");
  if (view() === "peers") update(main, peersView(grid, filter));
  else if (view() === "network") update(main, networkView(grid));
  else if (view() === "isolation") update(main, plansView(grid));
  else if (view() === "usage") update(main, usageView());
  else update(main, jobsView(grid, chosen()));
}

async function refresh() {
  try {
    grid = /** @type {Grid} */ (await poll("grid"));
    heard = Date.now() - 1000 * (grid.outage?.seconds ?? 0);
  } catch (error) {
    if (grid) grid.outage = { cause: describe(error), seconds: (Date.now() - heard) / 1000 };
    else say("outage", describe(error));
  }
  render();
  const job = chosen();
  if (!grid || grid.outage) return;
  if (view() === "network") survey(grid).then(render);
  if (view() === "usage") readUsage().then(render);
  if (job?.kind === "GridJob") listTasks(job).then(render);
}

/** @type {(id: string) => string} */
const typed = (id) => /** @type {HTMLInputElement} */ (part(id)).value;

/** @type {(button: DOMStringMap, job: Job) => Promise<void>} */
async function act({ action, step, task }, job) {
  const { kind, name, uid, hasEnded } = job;
  if (action === "logs") await follow(job, { step: step ?? typed("step"), task: task ?? typed("task") }, render);
  else if (action === "answer") await download(action, uid, `${name}.${kind === "SatJob" ? "txt" : "csv"}`);
  else if (action === "proof") await download(action, uid, `${name}.drat`);
  else if (action === "files") await download(action, uid, `${name}.tar`);
  else if (action !== "delete" || confirm(`Delete ${name}, and lose its ${hasEnded ? "results" : "progress"}?`)) {
    await call(`jobs/${action}`, { uid }, { method: "POST" });
    await refresh();
  }
}

part("view").addEventListener("click", ({ target, detail }) => {
  const job = chosen();
  // The second click of a double click would hit the button that has taken the first one's place.
  if (!job || detail > 1 || !(target instanceof HTMLElement) || !target.dataset.action) return;
  notify("action");
  act(target.dataset, job).catch((error) => notify("action", `${job.name}: ${describe(error)}`, true));
});
part("view").addEventListener("input", ({ target }) => {
  if (target === part("filter")) filter = typed("filter");
  if (target === part("group")) chooseGroup(typed("group"));
  if (view() === "usage") chooseUsage(typed("days"), typed("by"));
  refresh();
});

const { style } = document.documentElement;
style.colorScheme = localStorage.getItem("theme") ?? "";
part("theme").addEventListener("click", () => {
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
  localStorage.setItem("theme", style.colorScheme);
});

addEventListener("hashchange", () => {
  takeKey();
  notify("action");
  stopFollowing();
  render();
  document.getElementById("detail")?.focus();
  refresh();
});
takeKey();
enableSubmitting();
for (;;) {
  if (!document.hidden || !grid) await refresh();
  await new Promise((wake) => setTimeout(wake, PERIOD_MS));
}
