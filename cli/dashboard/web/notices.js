// What has come of the user's actions. The notices stay in view, each until it is replaced or dismissed.

import { html, part, update } from "./dom.js";

/** @type {Map<string, { text: string, isError: boolean }>} */
const notices = new Map();

/** @type {(error: unknown) => string} */
export const describe = (error) => (error instanceof Error ? error.message : String(error));

/**
 * @param {string} subject A notice replaces the earlier one about its subject.
 * @param {string} [text] Without it, that notice is removed.
 * @param {boolean} [isError]
 */
export function notify(subject, text = "", isError = false) {
  if (text) notices.set(subject, { text, isError });
  else notices.delete(subject);
  const lines = [...notices]
    .reverse()
    .map(([subject, { text, isError }]) =>
      html("p", { class: isError ? "Failed" : "" }, [
        `${text} `,
        html("button", { type: "button", "data-subject": subject }, "Dismiss"),
      ]),
    );
  update(part("notices"), lines);
}

part("notices").addEventListener("click", ({ target }) => {
  if (target instanceof HTMLElement && target.dataset.subject) notify(target.dataset.subject);
});
