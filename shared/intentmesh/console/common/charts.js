// Small charts of a usage series. Each says its figures in words for those who cannot see it.

import { h, svg } from "./dom.js";
import { NONE, count, duration, stepNames } from "./format.js";

export const WINDOWS = [["15m", "15 min"], ["1h", "1 hour"], ["24h", "24 hours"], ["7d", "7 days"], ["30d", "30 days"]];

const frame = (width, label, ...marks) =>
  svg("svg", { class: "chart", viewBox: `0 0 ${width} 100`, preserveAspectRatio: "none", role: "img", "aria-label": label },
    svg("path", { class: "floor", d: `M0 100H${width}` }), marks);

const hint = (at, text) => svg("rect", { class: "hint", x: at, width: 1, height: 100 }, svg("title", null, text));

/** One bar a step, with its `failed` part in another colour. */
export function bars(values, { failed = [], names, say = count }) {
  const top = Math.max(...values);
  const path = (heights, tone) => {
    const bar = (value, at) => (value ? `M${at + 0.14} 100v${-Math.max(names ? 1 : 5, (value / top) * 100)}h.72V100z` : "");
    return svg("path", { class: tone, d: heights.map(bar).join("") });
  };
  const tell = (name, at) => hint(at, `${name}: ${say(values[at])}${failed[at] ? `, ${count(failed[at])} failed` : ""}`);
  return frame(values.length, `At most ${say(top)} in a step`, path(values, "info"), path(failed, "bad"), names?.map(tell));
}

/** A line through milliseconds, from zero. It passes over steps that have none. */
export function line(values, { names } = {}) {
  const top = Math.max(...values);
  const points = values.flatMap((value, at) => (value == null ? [] : `${at + 0.5} ${96 - (value / (top || 1)) * 88}`));
  return frame(values.length, `At most ${duration(top)} in a step`,
    points.length > 0 && [
      svg("path", { class: "curve", d: `M${points.join("L")}` }),
      svg("path", { class: "curve dots", d: `M${(names ? points : points.slice(-1)).join("h0M")}h0` }),
    ],
    names?.map((name, at) => hint(at, `${name}: ${values[at] == null ? NONE : duration(values[at])}`)));
}

/** A large chart with its scale. `draw(names)` makes the chart itself. */
export function figure(title, peak, usage, draw) {
  const names = stepNames(usage);
  return h("figure", null,
    h("figcaption", null, h("h3", null, title), h("span", null, `peak ${peak}`)),
    draw(names),
    h("div.axis", null, h("span", null, names[0]), h("span", null, names[names.length >> 1]), h("span", null, "now")));
}
