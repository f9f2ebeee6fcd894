// What a row, a turn and a panel call a delegation and its state.

import { badge, statusBadge } from "../common/widgets.js";

export const skillName = ({ intent, status }) => intent ?? (status === "confirm" ? "No skill yet" : "No skill");

export function stateBadge({ status, awaits_approval, attempts, exchange }) {
  if (awaits_approval) return badge("Awaits approval", "warn");
  if (exchange?.asks) return badge("Asks", "warn");
  if (status === "accepted" && !attempts.length) return badge("Queued", "info");
  return ["accepted", "in_progress"].includes(status) ? badge("Running", "info") : statusBadge(status);
}
