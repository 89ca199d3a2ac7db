// Why a job's rows failed, and what would mend each kind.

import { counted, number } from "./format.js";

/** Each has a `text`, and on the page's own jobs a `label` and the `cure` that it sends. */
export function curesFor({ origin }, failures) {
  const { too_long: tooLong, cut_off: cutOff, other, shorten } = failures;
  const rows = (count) => `${counted(count, "row")} ${count === 1 ? "was" : "were"}`;
  const offered = (text, label, cure, flag) =>
    origin === "page"
      ? { text, label, cure }
      : { text: `${text} Run the command again with ${flag}.` };
  const cures = [];
  if (tooLong) {
    const text = `${rows(tooLong)} too long for the model's context.`;
    const cut = `${text} Shortening keeps the beginning of “${shorten}”.`;
    const advice = shorten
      ? `A job shortens only one column, and here “${shorten}” is long too. Make a new job that shortens it or leaves it out.`
      : "Ask in fewer words, or start the server with a larger --ctx.";
    cures.push(
      shorten && !failures.shortened
        ? offered(cut, "Shorten and retry", { truncate: shorten }, `--truncate ${shorten}`)
        : { text: `${text} ${advice}` },
    );
  }
  if (cutOff) {
    const { max_tokens: limit, more_tokens: more } = failures;
    const text = `${rows(cutOff)} cut off at ${counted(limit, "token")}.`;
    const label = `Allow ${number(more)} tokens and retry`;
    cures.push(offered(text, label, { max_tokens: more }, `--max-tokens ${more}`));
  }
  if (other)
    cures.push({ text: `${counted(other, "row")} failed otherwise. The download says why.` });
  return cures;
}
