// Isolation plans as nested boxes.

import { aside, html } from "./dom.js";

/** @import { Grid, Placement } from "./server.js" */

const LEVELS = ["Machine", "Sandbox", "Cgroup"];

/** @type {(placements: Placement[], depth: number) => Element} */
function boxes(placements, depth) {
  const level = LEVELS[depth];
  if (!level)
    return html(
      "div",
      {},
      placements.map(({ namespace, name }) => html("div", {}, `${namespace}/${name}`)),
    );
  const groups = [...Map.groupBy(placements, ({ location }) => location[depth] ?? 0)].sort(([a], [b]) => a - b);
  const drawn = groups.map(([index, inside]) => {
    const title = depth > 0 ? `${level} ${index}` : index > 0 ? `Virtual machine ${index}` : "The peer itself";
    return html("fieldset", { class: level }, [html("legend", {}, title), boxes(inside, depth + 1)]);
  });
  return html("div", { class: "boxes" }, drawn);
}

/** @type {(grid: Grid) => Element[]} */
export function plansView(grid) {
  const plans = grid.plans
    .toSorted((a, b) => b.peers - a.peers)
    .map((plan) =>
      html("section", {}, [
        html("h2", {}, plan.name),
        aside(`Peers that follow it: ${plan.peers}. ${plan.minimal ? "It is minimal." : "It is not proven minimal."}`),
        boxes(plan.placements, 0),
      ]),
    );
  return plans.length
    ? plans
    : [html("section", {}, "There is no plan to be seen. One appears while a job or a module runs.")];
}
