// The chosen GridJob's failed tasks, and the log that is being followed.

import { aside, button, html } from "./dom.js";
import { describe } from "./notices.js";
import { call } from "./server.js";

/** @import { FailedTask, Job, Tasks } from "./server.js" */

const KEPT_CHARACTERS = 256_000;

/** @type {{ uid: string, version: string, tasks?: Tasks, error?: string }} */
let listed = { uid: "", version: "" };
let isListing = false;
let log = { uid: "", title: "", text: "", isCut: false, isOpen: false, reading: new AbortController() };

/**
 * Reads the job's result log again if a task has failed since, or the job has ended or started anew.
 * @param {Job} job
 */
export async function listTasks({ uid, failed, phase }) {
  const version = `${uid} ${failed} ${phase}`;
  if (isListing || (listed.version === version && !listed.error)) return;
  isListing = true;
  try {
    listed = { uid, version, tasks: await (await call("tasks", { uid })).json() };
  } catch (error) {
    listed = { uid, version, error: describe(error) };
  }
  isListing = false;
}

/** @type {(job: Job) => boolean} */
export const hasFiles = (job) => listed.uid === job.uid && Boolean(listed.tasks?.hasFiles);

export function stopFollowing() {
  log.reading.abort();
  log = { ...log, uid: "" };
}

/**
 * @param {Job} job
 * @param {Record<string, string>} choice The step and the task, either of which may be empty.
 * @param {() => void} show Is called whenever the log has changed.
 */
export async function follow({ uid }, choice, show) {
  stopFollowing();
  const title = choice.task ? `The log of task ${choice.task}` : "The logs of the tasks that have ended";
  const own = { uid, title, text: "", isCut: false, isOpen: true, reading: new AbortController() };
  log = own;
  show();
  try {
    const query = Object.fromEntries(Object.entries({ uid, ...choice }).filter(([, value]) => value));
    const { body } = await call("logs", query, { signal: own.reading.signal });
    /** @type {(text: string) => void} */
    const write = (text) => {
      own.isCut ||= own.text.length + text.length > KEPT_CHARACTERS;
      own.text = (own.text + text).slice(-KEPT_CHARACTERS);
      show();
    };
    await body?.pipeThrough(new TextDecoderStream()).pipeTo(new WritableStream({ write }));
  } catch (error) {
    own.text += `\n(The log broke off: ${describe(error)})`;
  }
  own.isOpen = false;
  show();
}

/** @type {(task: FailedTask, hasSteps: boolean) => Element} */
function failure({ step, task, values, attempts, peer, verdict, exitCode, remark, tail }, hasSteps) {
  const how = verdict === "Failed" && exitCode !== null ? `exit code ${exitCode}` : verdict;
  return html("div", { class: "failure" }, [
    html("div", { class: "controls" }, [
      `Task ${task}${hasSteps ? ` of ${step}` : ""}: ${how}, on ${peer}. ${remark}`,
      button("logs", "Its whole log", { "data-step": step, "data-task": task }),
    ]),
    aside([...values, `attempts: ${attempts}`].join(", ")),
    html("pre", {}, tail.join("\n") || "It wrote nothing."),
  ]);
}

/** @type {() => Element[]} */
const logView = () => [
  html("h3", {}, `${log.title}${log.isOpen ? ", live" : ""}`),
  aside(log.isCut ? "Only the end is shown. `covey logs` prints all." : ""),
  html("div", { id: "log", tabindex: 0 }, html("pre", {}, log.text || (log.isOpen ? "…" : "Nothing was written."))),
];

/** @type {(job: Job) => Element} */
export function tasksView(job) {
  const { tasks, error } = listed.uid === job.uid ? listed : {};
  // After a retry, the log still has the old failures until the tasks have ended again.
  const { steps = [] } = tasks ?? {};
  const { failed = [], unlisted = 0 } = job.failed ? (tasks ?? {}) : {};
  const stepNames = ["", ...steps].map((name) => html("option", { value: name }, name || "any step"));
  return html("div", {}, [
    html("div", { class: "controls" }, [
      html("select", { id: "step", "aria-label": "Step", ...(steps.length > 1 ? {} : { hidden: "" }) }, stepNames),
      html("input", { id: "task", type: "number", min: 1, placeholder: "all tasks", "aria-label": "Task" }),
      button("logs", "Show the logs"),
    ]),
    html("div", {}, log.uid === job.uid ? logView() : []),
    ...(error ? [aside(`The failed tasks cannot be listed: ${error}`)] : []),
    ...(failed.length ? [html("h3", {}, "Failed tasks")] : []),
    ...failed.map((task) => failure(task, steps.length > 1)),
    ...(unlisted ? [aside(`${unlisted} more have failed. The results as CSV list them all.`)] : []),
  ]);
}
