import { el } from "./dom.js";
import { clock, count } from "./format.js";

export const notice = (kind, text, detail) => el("div", { class: `notice ${kind}` }, el("b", {}, text), detail && el("pre", {}, detail));

// notices lists what makes the rest of the page less than the whole, current truth.
export function notices(status, { failure, paused }) {
  const since = status ? ` What you see is from ${clock(status.time)}.` : "";
  return [
    failure && notice("bad", failure + since),
    paused && !failure && notice("warn", `The page is paused.${since}`),
    status?.shutting_down && notice("warn", "The gateway is shutting down. It takes no new requests, and ends once those under way have finished."),
    status?.reload_failed && notice("bad", "The last reload was refused, so the old configuration is in force.", status.reload_error),
    status?.usage?.error && notice("bad", `Usage records cannot be written, and ${count(status.usage.lost_records)} are lost so far.`, status.usage.error),
  ];
}
