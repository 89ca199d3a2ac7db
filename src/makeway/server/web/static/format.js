// Format numbers and times for people to read.

export const number = (value) => value.toLocaleString("en");

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const latency = (seconds) =>
  seconds < 0.9995 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`;

export function duration(seconds) {
  if (seconds < 59) return `${Math.ceil(seconds)} s`;
  const minutes = Math.round(seconds / 60);
  if (minutes < 60) return `${minutes} min`;
  if (minutes < 48 * 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return counted(Math.round(minutes / (24 * 60)), "day");
}

export const moment = (epochSeconds) =>
  new Date(epochSeconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** Formats a share as a percentage. Only exact values are shown as 100% or 0%. */
export function percent(share) {
  const whole = Math.round(100 * share);
  if (whole === 100 && share < 1) return ">99%";
  return whole === 0 && share > 0 ? "<1%" : `${whole}%`;
}
