// A group's topology as a graph, with a circle for each segment, and the grid's traffic.

import { aside, bytes, html, svg, table } from "./dom.js";

/** @import { Grid, Link, Peer, Survey } from "./server.js" */
/** @typedef {{ x: number, y: number }} Point */

/** With more peers than this, a name shows only under the pointer. */
const NAMED = 40;
const KINDS = { direct: "direct", relayed: "relayed by the hub", idle: "between segments, with no relay open" };
/** @type {Record<string, string>} */
const TRAFFIC = {
  direct: "Steals and lemmas, directly",
  relayed: "Relayed between peers",
  downloads: "Files from the hub",
  uploads: "Files to the hub",
  tasks: "Task updates",
  heartbeats: "Heartbeats",
  groupcast: "Groupcast",
  aggregation: "Aggregation",
  control: "Other messages to the hub",
};

/**
 * Depth first, so that a ring is drawn as a ring.
 * @param {Survey} survey
 * @returns {number[]}
 */
function tour({ peers, links }) {
  const neighbours = Map.groupBy(
    links.flatMap(([a, b]) => [
      { from: a, to: b },
      { from: b, to: a },
    ]),
    (step) => step.from,
  );
  const [seen, waiting] = [new Set(), [...peers.keys()].reverse()];
  for (let peer = waiting.pop(); peer !== undefined; peer = waiting.pop()) {
    if (!seen.has(peer)) for (const step of neighbours.get(peer) ?? []) waiting.push(step.to);
    seen.add(peer);
  }
  return [...seen];
}

/** @type {(centre: Point, radius: number, turn: number) => Point} */
const around = ({ x, y }, radius, turn) => ({
  x: Math.round(x - radius * Math.cos(2 * Math.PI * turn)),
  y: Math.round(y - radius * Math.sin(2 * Math.PI * turn)),
});

/**
 * @param {Survey} survey
 * @param {(Peer | undefined)[]} peers In the survey's order.
 * @param {Map<string, number[]>} segments
 * @param {Record<string, Link[] | undefined>} links By kind.
 * @returns {Element}
 */
function graph(survey, peers, segments, links) {
  /** @type {Point[]} */
  const points = [];
  const chord = segments.size > 1 ? Math.sin(Math.PI / segments.size) : 0;
  const [orbit, room] = chord ? [300 / (1 + chord), (300 * chord) / (1 + chord)] : [0, 300];
  const grounds = [...segments].flatMap(([name, members], place) => {
    const centre = around({ x: 400, y: 310 }, orbit, place / segments.size);
    for (const [rank, peer] of members.entries())
      points[peer] = around(centre, members.length > 1 ? room * 0.72 : 0, rank / members.length);
    const title = svg(
      "text",
      { x: centre.x, y: centre.y - room * 0.84, "text-anchor": "middle" },
      room > 50 ? name : "",
    );
    return [svg("circle", { class: "segment", cx: centre.x, cy: centre.y, r: room * 0.96 }), title];
  });
  // One path for each kind keeps a large grid quick.
  const paths = Object.keys(KINDS).map((kind) => {
    const lines = (links[kind] ?? []).map(
      ([a, b]) => `M${points[a]?.x} ${points[a]?.y}L${points[b]?.x} ${points[b]?.y}`,
    );
    return svg("path", {
      class: kind,
      d: lines.join(""),
      "stroke-width": Math.max(0.08, Math.min(1.6, 14 / Math.sqrt(lines.length))),
    });
  });
  const dots = points.flatMap(({ x, y }, place) => {
    const [name, state] = [survey.peers[place] ?? "", peers[place]?.state ?? "Ready"];
    const r = Math.max(1.5, Math.min(7, 60 / Math.sqrt(points.length)));
    const dot = svg("circle", { class: `peer ${state}`, cx: x, cy: y, r }, svg("title", {}, `${name}: ${state}`));
    return points.length > NAMED ? [dot] : [dot, svg("text", { x, y: y + 21, "text-anchor": "middle" }, name)];
  });
  const label = `${points.length} peers with ${survey.links.length} links. The table of segments has the same.`;
  return svg("svg", { class: "graph", viewBox: "0 0 800 620", role: "img", "aria-label": label }, [
    ...grounds,
    ...paths,
    ...dots,
  ]);
}

/**
 * @param {Grid} grid
 * @param {string} group
 * @param {Survey} survey
 * @param {Record<string, number>} rates Bytes a second, by kind.
 * @returns {Element[]}
 */
export function networkView(grid, group, survey, rates) {
  const byName = new Map(grid.peers.map((peer) => [peer.name, peer]));
  const peers = survey.peers.map((name) => byName.get(name));
  /** @type {(peer: number) => string} */
  const segmentOf = (peer) => peers[peer]?.segment || "unknown";
  const segments = new Map(
    [...Map.groupBy(tour(survey), segmentOf)].sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true })),
  );
  /** @type {Record<string, Link[] | undefined>} */
  const links = Object.groupBy(survey.links, ([a, b, relayed]) =>
    relayed ? "relayed" : segmentOf(a) === segmentOf(b) ? "direct" : "idle",
  );
  const options = grid.groups.map(({ name, topology }) =>
    html("option", name === group ? { value: name, selected: "" } : { value: name }, `${name} (${topology})`),
  );
  const legend = Object.entries(KINDS).map(([kind, text]) =>
    html("span", { class: "whole" }, [
      svg("svg", { class: "key", "aria-hidden": "true" }, svg("path", { class: kind, d: "M0 4H32" })),
      `${links[kind]?.length ?? 0} ${text}`,
    ]),
  );
  const counts = Object.keys(KINDS).map((kind) => {
    const ends = (links[kind] ?? []).flatMap(([a, b]) => [...new Set([segmentOf(a), segmentOf(b)])]);
    return Map.groupBy(ends, (segment) => segment);
  });
  const rows = [...segments].map(([name, members]) => [
    name,
    members.length,
    ...counts.map((count) => count.get(name)?.length ?? 0),
  ]);
  const traffic = Object.entries(survey.traffic).sort(([, a], [, b]) => b - a);
  return [
    html("section", { class: "wide" }, [
      html("h2", {}, "Topology"),
      html("div", { class: "controls" }, [
        html("label", { for: "group" }, "Group"),
        html("select", { id: "group" }, options),
        ...legend,
      ]),
      peers.length ? graph(survey, peers, segments, links) : aside("No connected peer of this group is to be seen."),
    ]),
    html("section", {}, [
      html("h2", {}, "The whole grid's traffic, since this leader started"),
      table(
        ["Kind", "Total", "Now"],
        traffic.map(([kind, total]) => [TRAFFIC[kind] ?? kind, bytes(total), `${bytes(rates[kind] ?? 0)}/s`]),
      ),
      html("h3", {}, "Segments and their links"),
      table(["Segment", "Peers", "Direct", "Relayed", "No relay open"], rows),
    ]),
  ];
}
