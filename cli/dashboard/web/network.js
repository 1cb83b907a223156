// A group's topology, and the grid's traffic.

import { aside, bytes, forbidden, html, svg, table } from "./dom.js";
import { graph, tour } from "./graph.js";
import { describe } from "./notices.js";
import { poll } from "./server.js";

/** @import { Grid, Group, Link, Survey } from "./server.js" */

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

const STATES = ["Ready", "Paused", "Cordoned", "Offline"];
/** @type {Survey} */
const NO_SURVEY = { peers: [], links: [], traffic: {} };

let wanted = "default";
let isSurveying = false;
/** The last survey, with the bytes a second of each kind of traffic since the one before. */
let last = { group: "", error: "", survey: NO_SURVEY, time: 0, rates: /** @type {Record<string, number>} */ ({}) };

/** @param {string} name */
export function chooseGroup(name) {
  wanted = name;
}

/** @type {(grid: Grid) => Group | undefined} */
const chosen = ({ groups }) => groups.find(({ name }) => name === wanted) ?? groups[0];

/** @param {Grid} grid */
export async function survey(grid) {
  const group = chosen(grid)?.name;
  if (!group || isSurveying) return;
  isSurveying = true;
  try {
    const survey = /** @type {Survey} */ (await poll("survey", { group }));
    const time = performance.now() / 1000;
    const rates = Object.entries(survey.traffic).map(([kind, total]) => [
      kind,
      Math.max(0, total - (last.survey.traffic[kind] ?? total)) / (time - last.time),
    ]);
    last = { group, error: "", survey, time, rates: Object.fromEntries(rates) };
  } catch (error) {
    last = { ...last, group, error: describe(error), survey: NO_SURVEY };
  }
  isSurveying = false;
}

/** @type {(grid: Grid) => Element[]} */
export function networkView(grid) {
  const group = chosen(grid);
  if (grid.forbidden.includes("peergroups")) return forbidden("peer groups");
  if (!group) return [html("section", {}, "There is no peer group.")];
  const isSurveyed = last.group === group.name;
  const survey = isSurveyed ? last.survey : NO_SURVEY;
  const byName = new Map(grid.peers.map((peer) => [peer.name, peer]));
  const peers = survey.peers.map((name) => byName.get(name) ?? { name, state: "Ready", segment: "" });
  /** @type {(peer: number) => string} */
  const segmentOf = (peer) => peers[peer]?.segment || "unknown";
  const segments = new Map(
    [...Map.groupBy(tour(survey), segmentOf)].sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true })),
  );
  /** @type {Record<string, Link[] | undefined>} */
  const links = Object.groupBy(survey.links, ([a, b, relayed]) =>
    relayed ? "relayed" : peers[a]?.segment && segmentOf(a) === segmentOf(b) ? "direct" : "idle",
  );
  const options = grid.groups.map(({ name, topology, trouble }) =>
    html(
      "option",
      { value: name, ...(name === group.name ? { selected: "" } : {}) },
      `${name} (${trouble?.reason ?? topology})`,
    ),
  );
  const legend = Object.entries(KINDS).map(([kind, text]) =>
    html("span", { class: "whole" }, [
      svg("svg", { class: "key", "aria-hidden": "true" }, svg("path", { class: kind, d: "M0 4H32" })),
      `${links[kind]?.length ?? 0} ${text}`,
    ]),
  );
  const states = STATES.map((state) => html("span", { class: `whole ${state}` }, `● ${state}`));
  const nothing = isSurveyed ? last.error || "No peer of this group is connected." : "Asking the hub…";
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
      ]),
      html("p", { class: "Pending" }, group.trouble?.message ?? ""),
      html("div", { class: "controls" }, [...legend, ...states]),
      peers.length
        ? graph(
            peers,
            segments,
            Object.keys(KINDS).map((kind) => [kind, links[kind] ?? []]),
          )
        : aside(nothing),
    ]),
    html("section", {}, [
      html("h2", {}, "The whole grid's traffic, since this leader started"),
      table(
        ["Kind", "Total", "Now"],
        traffic.map(([kind, total]) => [
          TRAFFIC[kind] ?? kind,
          bytes(total),
          grid.outage ? "" : `${bytes(last.rates[kind] ?? 0)}/s`,
        ]),
      ),
      html("h3", {}, "Segments and their links"),
      table(["Segment", "Peers", "Direct", "Relayed", "No relay open"], rows),
    ]),
  ];
}
