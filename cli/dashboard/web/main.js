// The page's state, its polling, and what the user does.

import { update } from "./dom.js";
import { jobsView } from "./jobs.js";
import { networkView } from "./network.js";
import { peersView } from "./peers.js";
import { plansView } from "./plans.js";
import { call, takeKey } from "./server.js";

/** @import { Grid, Job, Survey } from "./server.js" */

const PERIOD_MS = 1500;
/** @type {Survey} */
const NO_SURVEY = { peers: [], links: [], traffic: {} };

/** @type {Grid | undefined} */
let grid;
let filter = "";
let group = "default";
let surveyed = { survey: NO_SURVEY, time: 0, rates: /** @type {Record<string, number>} */ ({}) };
let logs = { uid: "", text: "" };

/** @type {(id: string) => HTMLElement} */
const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @type {(id: string, text: string) => void} */
const say = (id, text) => update(part(id), text ? [new Text(text)] : []);
/** @type {(error: unknown) => string} */
const describe = (error) => (error instanceof Error ? error.message : String(error));
/** @type {() => string} */
const view = () => location.hash.slice(1).split("/")[0] || "jobs";
/** @type {() => Job | undefined} */
const chosen = () => grid?.jobs.find((job) => location.hash === `#jobs/${job.uid}`);

function render() {
  if (!grid) return;
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.getAttribute("href") === `#${view()}` ? "page" : "false");
  }
  const ready = grid.peers.filter((peer) => peer.state === "Ready");
  const [busy, threads] = [ready.reduce((sum, it) => sum + it.busy, 0), ready.reduce((sum, it) => sum + it.threads, 0)];
  say(
    "summary",
    grid.peers.length ? `${ready.length} of ${grid.peers.length} peers ready, ${busy} of ${threads} threads busy` : "",
  );
  const [main, job] = [part("view"), chosen()];
  if (view() === "peers") update(main, peersView(grid, filter));
  else if (view() === "network") update(main, networkView(grid, group, surveyed.survey, surveyed.rates));
  else if (view() === "isolation") update(main, plansView(grid));
  else update(main, jobsView(grid, job, logs.uid === job?.uid ? logs.text : undefined));
}

/** @param {Grid} grid */
async function survey({ groups }) {
  group = (groups.find(({ name }) => name === group) ?? groups[0])?.name ?? "";
  if (!group) return;
  /** @type {Survey} */
  const survey = await (await call("survey", { group })).json();
  const [time, before] = [performance.now() / 1000, surveyed];
  const rates = Object.entries(survey.traffic).map(([kind, total]) => [
    kind,
    Math.max(0, total - (before.survey.traffic[kind] ?? total)) / (time - before.time),
  ]);
  surveyed = { survey, time, rates: Object.fromEntries(rates) };
}

async function refresh() {
  try {
    /** @type {Grid} */
    const latest = await (await call("grid")).json();
    grid = latest;
    if (view() === "network") await survey(latest);
    say("trouble", latest.notes.join(" "));
  } catch (error) {
    say("trouble", describe(error));
  }
  render();
}

/** @type {(action: string, job: Job) => Promise<void>} */
async function act(action, { kind, name, uid, hasEnded }) {
  if (action === "logs") {
    logs = { uid, text: await (await call("logs", { uid })).text() };
  } else if (action === "answer") {
    const link = document.createElement("a");
    link.href = URL.createObjectURL(await (await call("answer", { uid })).blob());
    link.download = `${name}.${kind === "SatJob" ? "txt" : "csv"}`;
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  } else if (action !== "delete" || confirm(`Delete ${name}, and lose its ${hasEnded ? "results" : "progress"}?`)) {
    await call(`jobs/${action}`, { uid }, { method: "POST" });
  }
  say("notice", "");
  await refresh();
}

/** @param {File[]} files */
async function submit(files) {
  const said = [];
  for (const file of files) {
    say("notice", `Uploading ${file.name}…`);
    const sent = call("submit", { file: file.name }, { method: "POST", body: file });
    said.push(
      await sent.then(
        async (it) => `${file.name} is ${(await it.text()).trim()}.`,
        (error) => `${file.name}: ${describe(error)}`,
      ),
    );
  }
  say("notice", said.join(" "));
}

part("view").addEventListener("click", ({ target }) => {
  const [action, job] = [target instanceof HTMLElement && target.dataset.action, chosen()];
  if (action && job) act(action, job).catch((error) => say("notice", describe(error)));
});
part("view").addEventListener("input", ({ target }) => {
  if (target instanceof HTMLInputElement) filter = target.value;
  if (target instanceof HTMLSelectElement) group = target.value;
  refresh();
});
part("choose").addEventListener("click", () => part("file").click());
part("file").addEventListener("change", ({ target }) => {
  if (!(target instanceof HTMLInputElement)) return;
  submit([...(target.files ?? [])]);
  target.value = "";
});
for (const name of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
  addEventListener(name, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dropping", name === "dragover");
    if (name === "drop") submit([...(event.dataTransfer?.files ?? [])]);
  });
}

const { style } = document.documentElement;
style.colorScheme = localStorage.getItem("theme") ?? "";
part("theme").addEventListener("click", () => {
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
  localStorage.setItem("theme", style.colorScheme);
});

addEventListener("hashchange", () => {
  takeKey();
  render();
  document.getElementById("detail")?.focus();
  refresh();
});
takeKey();
for (;;) {
  if (!document.hidden || !grid) await refresh();
  await new Promise((wake) => setTimeout(wake, PERIOD_MS));
}
