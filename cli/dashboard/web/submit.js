// Submitting formulas, by a button or by dropping their files, and commands, by a form.

import { part } from "./dom.js";
import { describe, notify } from "./notices.js";
import { call } from "./server.js";

let [uploads, unfinished] = [0, 0];

/** @param {File[]} files */
async function upload(files) {
  const proof = String(part("proof").matches(":checked"));
  const queue = files.map((file) => ({ file, subject: `upload ${++uploads}` }));
  for (const { file, subject } of queue) notify(subject, `Uploading and checking ${file.name}…`);
  unfinished += queue.length;
  for (const { file, subject } of queue) {
    try {
      notify(subject, await (await call("solve", { file: file.name, proof }, { method: "POST", body: file })).text());
    } catch (error) {
      notify(subject, `${file.name} was not submitted: ${describe(error)}`, true);
    }
    unfinished -= 1;
  }
}

/** @param {HTMLFormElement} form */
async function run(form) {
  const [body, button] = [JSON.stringify(Object.fromEntries(new FormData(form))), part("start")];
  button.toggleAttribute("disabled", true);
  try {
    notify("command", await (await call("run", {}, { method: "POST", body })).text());
    part("refusal").textContent = "";
    form.closest("dialog")?.close();
  } catch (error) {
    part("refusal").textContent = describe(error);
  }
  button.toggleAttribute("disabled", false);
}

/** Makes the page's buttons for submitting work. */
export function enableSubmitting() {
  part("choose").addEventListener("click", () => part("file").click());
  part("file").addEventListener("change", ({ target }) => {
    if (!(target instanceof HTMLInputElement)) return;
    upload([...(target.files ?? [])]);
    target.value = "";
  });
  for (const name of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
    addEventListener(name, (event) => {
      event.preventDefault();
      document.body.classList.toggle("dropping", name === "dragover");
      if (name === "drop") upload([...(event.dataTransfer?.files ?? [])]);
    });
  }
  addEventListener("beforeunload", (event) => {
    if (unfinished) event.preventDefault();
  });

  const dialog = /** @type {HTMLDialogElement} */ (part("command"));
  part("compose").addEventListener("click", () => dialog.showModal());
  part("close").addEventListener("click", () => dialog.close());
  dialog.addEventListener("submit", (event) => {
    event.preventDefault();
    if (event.target instanceof HTMLFormElement) run(event.target);
  });
}
