// A group's topology as a graph. The peers lie on one circle, segment by segment, with their links inside it and their
// names outside, so that no link crosses a name.

import { svg } from "./dom.js";

/** @import { Link, Survey } from "./server.js" */

const RADIUS = 200;
/** With more places on the circle than this, a name shows only under the pointer. */
const NAMED = 85;
const NAME_LENGTH = 18;

/**
 * Depth first, so that a ring is drawn as a ring.
 * @param {Survey} survey
 * @returns {number[]}
 */
export function tour({ peers, links }) {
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

/** @type {(turn: number, radius?: number) => { x: number, y: number }} */
const around = (turn, radius = RADIUS) => ({
  x: Math.round(radius * Math.sin(2 * Math.PI * turn)),
  y: Math.round(-radius * Math.cos(2 * Math.PI * turn)),
});

/**
 * Points away from the centre, and is never upside down.
 * @type {(name: string, turn: number, kind: string) => Element}
 */
function label(name, turn, kind) {
  const [{ x, y }, isLeft] = [around(turn, RADIUS + 12), turn > 0.5];
  const transform = `translate(${x} ${y}) rotate(${Math.round(360 * turn) + (isLeft ? 90 : -90)})`;
  const short = name.length > NAME_LENGTH ? `${name.slice(0, 8)}…${name.slice(9 - NAME_LENGTH)}` : name;
  return svg("text", { class: kind, transform, dy: 4, "text-anchor": isLeft ? "end" : "start" }, short);
}

/**
 * @param {{ name: string, state: string }[]} peers
 * @param {Map<string, number[]>} segments Each with its peers.
 * @param {[kind: string, links: Link[]][]} links
 * @returns {Element}
 */
export function graph(peers, segments, links) {
  // A segment's name takes the place before its first peer.
  const places = [...segments].flatMap(([name, members]) => [name, ...members]);
  const turns = new Map(places.map((place, rank) => [place, rank / places.length]));
  /** @type {(peer: number) => string} */
  const point = (peer) => Object.values(around(turns.get(peer) ?? 0)).join(" ");
  // One path for each kind keeps a large grid quick.
  const paths = links.map(([kind, pairs]) =>
    svg("path", {
      class: kind,
      d: pairs.map(([a, b]) => `M${point(a)}L${point(b)}`).join(""),
      "stroke-width": Math.max(0.08, Math.min(1.6, 14 / Math.sqrt(pairs.length))),
    }),
  );
  const r = Math.max(1.5, Math.min(6, 500 / places.length));
  const marks = [...turns].flatMap(([place, turn]) => {
    if (typeof place === "string")
      return places.length <= NAMED || segments.size < 9 ? [label(place, turn, "segment")] : [];
    const [{ name = "", state = "" } = {}, { x, y }] = [peers[place], around(turn)];
    const dot = svg("circle", { class: `peer ${state}`, cx: x, cy: y, r }, svg("title", {}, `${name}: ${state}`));
    return places.length <= NAMED ? [dot, label(name, turn, "name")] : [dot];
  });
  const description = `${peers.length} peers and their links. The table of segments has the same.`;
  const frame = { class: "graph", viewBox: "-340 -340 680 680", role: "img", "aria-label": description };
  return svg("svg", frame, [...paths, ...marks]);
}
