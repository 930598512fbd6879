const orDash = format => value => (value == null ? "–" : format(value));
const digits = value => Number(value.toPrecision(3)).toLocaleString("en-US");

export const latency = orDash(ms => (ms < 0.05 ? "0" : ms < 10 ? `${+ms.toFixed(1)} ms` : ms < 999.5 ? `${digits(ms)} ms` : `${digits(ms / 1000)} s`));
// A share that is not quite whole is never shown as 100%.
export const percent = orDash(share => `${share > 0.99 && share < 1 ? Math.floor(share * 1000) / 10 : Math.round(share * 100)}%`);
export const count = orDash(n => Math.round(n).toLocaleString("en-US"));
export const brief = orDash(n => (n >= 1e6 ? `${digits(n / 1e6)}M` : n >= 1000 ? `${digits(n / 1000)}k` : digits(n)));
export const rate = orDash(n => (n < 100 ? n.toFixed(1) : count(n)));
export const clock = time => new Date(time).toLocaleTimeString("en-GB");

export function age(ms) {
  const [size, unit] = [[864e5, "d"], [36e5, "h"], [6e4, "min"]].find(([size]) => ms >= 2 * size) ?? [1000, "s"];
  return `${Math.floor(ms / size)} ${unit}`;
}
