// Light or dark: the system's choice until the reader makes their own.

import { h, svg } from "./common/dom.js";

const KEY = "intentmesh-theme";
const root = document.documentElement;

root.style.colorScheme = localStorage.getItem(KEY) ?? "";

export function themeButton() {
  function onclick() {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const other = (root.style.colorScheme || system) === "dark" ? "light" : "dark";
    root.style.colorScheme = other === system ? "" : other;
    localStorage.setItem(KEY, root.style.colorScheme);
  }
  const label = "Switch between light and dark";
  return h("button.button.icon", { type: "button", onclick, title: label, "aria-label": label },
    svg("svg", { viewBox: "0 0 16 16", width: 16, height: 16, "aria-hidden": "true" },
      svg("circle", { cx: 8, cy: 8, r: 6.25, fill: "none", stroke: "currentColor", "stroke-width": 1.5 }),
      svg("path", { d: "M8 2a6 6 0 0 1 0 12z", fill: "currentColor" })));
}
