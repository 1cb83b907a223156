// The table of peers.

import { aside, badge, forbidden, html, labelText, table } from "./dom.js";

/** @import { Grid } from "./server.js" */

/**
 * @param {Grid} grid
 * @param {string} filter Words that a row must all have.
 * @returns {Element[]}
 */
export function peersView(grid, filter) {
  if (grid.forbidden.includes("peers")) return forbidden("peers");
  const words = filter.toLowerCase().split(" ");
  const shown = grid.peers.filter((peer) => {
    const text = [peer.name, peer.state, peer.reason, peer.segment, peer.version, labelText(peer.labels)]
      .join(" ")
      .toLowerCase();
    return words.every((word) => text.includes(word));
  });
  const rows = shown.map((peer) => [
    peer.name,
    badge(peer.state),
    peer.reason ? `${peer.reason}: ${peer.message}` : peer.message,
    `${peer.busy} of ${peer.threads}`,
    peer.segment,
    peer.version,
    labelText(peer.labels),
  ]);
  const input = html("input", { id: "filter", type: "search", value: filter, placeholder: "name, state or label" });
  const controls = [
    html("label", { for: "filter" }, "Filter"),
    input,
    aside(`${shown.length} of ${grid.peers.length}`),
  ];
  const none = html("p", {}, "No machine has joined. `covey token create` prints the command that joins one.");
  return [
    html("section", {}, [
      html("h2", {}, "Peers"),
      html("div", { class: "controls" }, controls),
      grid.peers.length ? table(["Name", "State", "Why", "Busy threads", "Segment", "Version", "Labels"], rows) : none,
    ]),
  ];
}
