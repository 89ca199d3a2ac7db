// Say why a job's rows failed, and offer a remedy for each cause.

import { counted, number } from "./format.js";

/**
 * Returns the remedies. Each has a `text`. A remedy that the page can apply also has its button's
 * `label`, and the `retry` body that the button sends to resume the job.
 */
export function remediesFor(failures) {
  const { too_long: tooLong, cut_off: cutOff, other, shorten } = failures;
  const rows = (count) => `${counted(count, "row")} ${count === 1 ? "was" : "were"}`;
  const remedies = [];
  const text = `${rows(tooLong ?? 0)} too long for the model's context.`;
  if (tooLong && shorten) {
    const cut = `${text} Shortening keeps the beginning of “${shorten}”.`;
    remedies.push({ text: cut, label: "Shorten and retry", retry: { truncate: shorten } });
  } else if (tooLong) {
    const advice =
      "Ask about fewer columns or in fewer words, or start the server with a larger --ctx.";
    remedies.push({ text: `${text} Shortening one column doesn't help. ${advice}` });
  }
  if (cutOff && failures.max_tokens) {
    const { max_tokens: limit, more_tokens: more } = failures;
    const text = `${rows(cutOff)} cut off at ${counted(limit, "token")}.`;
    const label = `Allow ${number(more)} tokens and retry`;
    remedies.push({ text, label, retry: { max_tokens: more } });
  }
  if (other)
    remedies.push({ text: `${counted(other, "row")} failed otherwise. The download says why.` });
  return remedies;
}
