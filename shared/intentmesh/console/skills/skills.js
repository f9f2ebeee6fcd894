// The Skills view: the catalogue, with a search.

import { get } from "../common/api.js";
import { h } from "../common/dom.js";
import { count, usd } from "../common/format.js";
import { live } from "../common/live.js";
import { livePanel } from "../common/panels.js";
import { link } from "../common/place.js";
import { searchBox, searchState, segmented } from "../common/search.js";
import { badge, bareCard, chip, effectBadge, empty, heading, opener, peerLink, table } from "../common/widgets.js";
import { skillPanel } from "./skill.js";

const EFFECTS = [["", "All"], ["read", "Read"], ["write", "Write"], ["destructive", "Destructive"]];

const columns = (open) => [
  ["Skill", "grow", (skill) => [opener(skill.id, () => open(skill.id)), h("span.name.quiet", null, skill.description || "No description")]],
  ["Effect", "", (skill) => h("span.line", null, effectBadge(skill.effect), skill.approval && badge("Approval", "info"))],
  ["Input", "wide", (skill) => (skill.has_schema ? "Schema" : h("span.quiet", null, "Any"))],
  ["Peers", "wide", ({ peers, peer_count: size }) =>
    h("span.line.offered", null, peerLink(peers[0]), size > 1 && chip(`+${count(size - 1)}`))],
  ["Lowest price", "number.wide", (skill) => usd(skill.cost_usd)],
];

export default function skillsView({ params, signal }) {
  const { query, narrow, footer } = searchState({ q: params.q }, () => region.reload());
  const effect = segmented({ label: "Effect", options: EFFECTS, param: "effect", params, usual: "", onchange: () => narrow({}) });
  const panel = livePanel({
    signal,
    gone: "No peer offers this skill",
    load: (id, ended) => get(`v1/skills/${encodeURIComponent(id)}`, {}, ended),
    render: skillPanel,
  });

  const nothing = () => query.q || effect.value
    ? empty("No skill matches", "Try other words, or another effect.")
    : empty("No skills yet", "Each peer brings its own.", h("a.button.primary", { href: link("peers", { add: 1 }) }, "Add a peer"));
  const region = live({
    signal,
    polls: () => true,
    load: () => get("v1/skills", { ...query, effect: effect.value }, signal),
    render: ({ skills, total }) =>
      bareCard(total ? table(columns(panel.open), skills, (skill) => panel.open(skill.id)) : nothing(), footer(skills.length, total)),
  });
  if (params.open) panel.open(params.open);
  const box = searchBox("Find a skill, or say what you need", query.q, signal, (q) => narrow({ q }));
  return [heading("Skills", "What can the mesh do?", box, effect.element), region.element];
}
