// Isolation plans as nested boxes.

import { aside, forbidden, html } from "./dom.js";

/** @import { Grid, Placement, Plan } from "./server.js" */

const LEVELS = ["Machine", "Sandbox", "Cgroup"];
const NAMED_PEERS = 20;

/** @type {(placement: Placement) => Element} */
function member({ namespace, name, state }) {
  if (!state) return html("div", {}, `${namespace}/${name}`);
  const { reason, message, running, peers } = state;
  const kind = reason === "Ready" ? "Ready" : running ? "Pending" : "Failed";
  return html("div", { class: "member" }, [
    `${namespace}/${name} `,
    html("span", { class: kind }, `${reason}, runs on ${running} of ${peers} peers`),
    aside(reason === "Ready" ? "" : message),
  ]);
}

/** @type {(plan: Plan, placements: Placement[], depth: number) => Element} */
function boxes(plan, placements, depth) {
  const level = LEVELS[depth];
  if (!level) return html("div", {}, placements.map(member));
  const groups = [...Map.groupBy(placements, ({ location }) => location[depth] ?? 0)].sort(([a], [b]) => a - b);
  const drawn = groups.map(([index, inside]) => {
    const isMissing = depth === 0 && index > 0 && plan.peers.length > 0 && !plan.hasMachines;
    const title = depth > 0 ? `${level} ${index}` : index > 0 ? `Virtual machine ${index}` : "The peer itself";
    const legend = html("legend", {}, isMissing ? `${title}, which none of these peers can start` : title);
    return html("fieldset", { class: isMissing ? "missing" : level }, [legend, boxes(plan, inside, depth + 1)]);
  });
  return html("div", { class: "boxes" }, drawn);
}

/** @type {(plan: Plan) => Element} */
function planView(plan) {
  const more = plan.peers.length > NAMED_PEERS ? ` and ${plan.peers.length - NAMED_PEERS} more` : "";
  const followers = plan.peers.length
    ? `Followed by ${plan.peers.slice(0, NAMED_PEERS).join(", ")}${more}.`
    : "No peer follows it.";
  const rules = plan.rules.map((rule) => html("li", {}, rule));
  return html("section", {}, [
    html("h2", {}, plan.name),
    aside(`${followers} ${plan.minimal ? "It is minimal." : "It is not proven minimal."}`),
    boxes(plan, plan.placements, 0),
    ...(rules.length ? [html("h3", {}, "Why things are apart"), html("ul", {}, rules)] : []),
    aside("A peer's owner can add rules of their own, which are not listed here."),
  ]);
}

/** @type {(grid: Grid) => Element[]} */
export function plansView(grid) {
  if (grid.forbidden.includes("isolationplans")) return forbidden("isolation plans");
  const plans = grid.plans.toSorted((a, b) => b.peers.length - a.peers.length).map(planView);
  return plans.length ? plans : [html("section", {}, "There is no plan. One appears while a job or a module runs.")];
}
