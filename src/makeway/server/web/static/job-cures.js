// Why a job's rows failed, and what would mend each kind.

import { counted, number } from "./format.js";

/** Each has a `text`, and may have a `label` and the `cure` that its button sends. */
export function curesFor(failures) {
  const { too_long: tooLong, cut_off: cutOff, other, shorten } = failures;
  const rows = (count) => `${counted(count, "row")} ${count === 1 ? "was" : "were"}`;
  const cures = [];
  const text = `${rows(tooLong ?? 0)} too long for the model's context.`;
  if (tooLong && shorten) {
    const cut = `${text} Shortening keeps the beginning of “${shorten}”.`;
    cures.push({ text: cut, label: "Shorten and retry", cure: { truncate: shorten } });
  } else if (tooLong) {
    const advice =
      "Ask about fewer columns or in fewer words, or start the server with a larger --ctx.";
    cures.push({ text: `${text} Shortening one column doesn't help. ${advice}` });
  }
  if (cutOff && failures.max_tokens) {
    const { max_tokens: limit, more_tokens: more } = failures;
    const text = `${rows(cutOff)} cut off at ${counted(limit, "token")}.`;
    const label = `Allow ${number(more)} tokens and retry`;
    cures.push({ text, label, cure: { max_tokens: more } });
  }
  if (other)
    cures.push({ text: `${counted(other, "row")} failed otherwise. The download says why.` });
  return cures;
}
