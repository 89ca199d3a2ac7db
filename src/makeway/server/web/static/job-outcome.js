// Summarize a job's review: what relabelling changed, who gave the answers, and the accuracy.

import { element } from "./dom.js";
import { counted, number, percent } from "./format.js";

const AUTHORS = {
  user: "you",
  example: "the examples",
  classifier: "the classifier",
  model: "the model",
};
const FEWEST_FOR_AN_ESTIMATE = 10;

export const hasReviews = ({ whole, partial, sampled }) => whole + partial + sampled > 0;

export function reviewCount({ whole, partial, sampled }) {
  const ofSample = sampled ? `, ${number(sampled)} of them in the random sample` : "";
  const lacking = partial
    ? ` Rows that teach nothing until all their fields are reviewed: ${number(partial)}.`
    : "";
  return `You have reviewed ${counted(whole + partial + sampled, "row")}${ofSample}.${lacking}`;
}

/** Returns a paragraph for each field. There are none while the job runs. */
export function outcomeNodes({ fields, lessons, unused }) {
  const entries = Object.entries(fields);
  return entries.map(([name, { authors, changed, sample }]) => {
    const given = Object.keys(AUTHORS)
      .filter((author) => authors[author])
      .map((author) => `${AUTHORS[author]} ${number(authors[author])}`);
    const relabelled = `Relabelling from ${counted(lessons ?? 0, "row")} changed ${counted(changed, "answer")}. `;
    return element(
      "p",
      {},
      entries.length > 1 && element("strong", {}, `${name}: `),
      lessons != null && relabelled,
      unused > 0 && `Reviewed rows that could not be examples: ${number(unused)}. `,
      `Given by ${given.join(", ")}. `,
      estimate(sample, entries.length > 1),
    );
  });
}

function estimate(sample, isBrief) {
  if ((sample?.checked ?? 0) < FEWEST_FOR_AN_ESTIMATE)
    return isBrief
      ? ""
      : `For an accuracy, review ${FEWEST_FOR_AN_ESTIMATE} or more rows of the random sample.`;
  const { checked, right, right_before: before, interval } = sample;
  return [
    element("strong", {}, `About ${percent(right / checked)} right`),
    ` among the unreviewed rows (95% interval ${interval.map(percent).join(" to ")}, from ${checked} random rows).`,
    before != null && ` Before relabelling: ${percent(before / checked)}.`,
  ];
}
