// Draw a job's charts: how often each label was given, the accuracy, and the confusions.

import { element } from "./dom.js";
import { counted, number, percent } from "./format.js";

const MOST_BARS = 20;
const MOST_IN_MATRIX = 8;
const MOST_LISTED = 12;

export const truthsOf = (fields) =>
  Object.fromEntries(
    fields.filter((each) => each.truth).map((each) => [each.name.trim(), each.truth]),
  );

export const charts = ({ fields, examples }) =>
  Object.entries(fields).map(([name, field]) => chart(name, field, examples));

export function chart(name, field, examples) {
  const isChecked = field.accuracy != null;
  return element(
    "figure",
    { class: "chart" },
    element("figcaption", {}, name),
    bars(field),
    isChecked && [accuracy(field), field.is_list ? labelTable(field) : confusionsOf(field)],
    field.baseline === 1 && element("p", { class: "problem" }, oneLabel(field)),
    notes(field, examples).map((note) => element("p", { class: "quiet" }, note)),
  );
}

/** Sets CSS variables through `node.style`, since the page's policy allows no style attribute. */
function styled(node, properties) {
  for (const [name, value] of Object.entries(properties))
    node.style.setProperty(`--${name}`, value);
  return node;
}

function bars({ counts, answered_by: authors }) {
  const all = Object.entries(counts).sort((a, b) => b[1] - a[1]);
  const total = Object.values(authors).reduce((sum, count) => sum + count, 0);
  const rest = all.slice(MOST_BARS).reduce((sum, [, count]) => sum + count, 0);
  const shown = all.slice(0, MOST_BARS);
  if (all.length > MOST_BARS) shown.push([`${all.length - MOST_BARS} more labels`, rest]);
  const most = Math.max(1, all[0]?.[1] ?? 0);
  const rows = shown.map(([label, count]) =>
    element(
      "li",
      {},
      element("span", { dir: "auto", title: label }, label),
      styled(element("span", { class: "bar" }), { share: Math.min(1, count / most) }),
      element("span", { class: "quiet" }, `${number(count)} · ${percent(count / (total || 1))}`),
    ),
  );
  return element("ol", { class: "bars", "aria-label": "Answers by label" }, rows);
}

function accuracy({ accuracy: share, checked, interval: [low, high], baseline, commonest }) {
  return element(
    "div",
    { class: "accuracy" },
    element(
      "p",
      {},
      element("strong", {}, `${percent(share)} right`),
      ` of ${counted(checked, "row")} with a true label (95% interval ${percent(low)} to ${percent(high)})`,
    ),
    styled(element("div", { class: "gauge" }), { share, low, high }),
    element("p", { class: "quiet" }, `Always answering ${commonest} gets ${percent(baseline)}.`),
  );
}

const oneLabel = ({ commonest }) =>
  `The checked rows have only one true label, ${commonest}, so the figures say nothing about the others.`;

/** Lists precision and recall for a field with several labels a row, which has no matrix. */
function labelTable({ labels }) {
  const share = (value) => element("td", {}, value == null ? "" : percent(value));
  const rows = Object.entries(labels)
    .sort((a, b) => b[1].support - a[1].support)
    .slice(0, MOST_LISTED)
    .map(([label, { precision, recall }]) =>
      element("tr", {}, element("th", { scope: "row" }, label), share(precision), share(recall)),
    );
  return table("Precision and recall", ["Label", "Right when given", "Found"], rows);
}

const confusionsOf = (field) =>
  Object.keys(field.labels).length > MOST_IN_MATRIX ? commonestConfusions(field) : matrix(field);

function commonestConfusions({ confusions }) {
  const rows = confusions.slice(0, MOST_LISTED).map(({ truth, answer, count }) =>
    element(
      "tr",
      {},
      [truth, answer, number(count)].map((text) => element("td", { dir: "auto" }, text)),
    ),
  );
  const heads = ["True label", "Answer", "Rows"];
  return rows.length > 0 && table("Commonest confusions", heads, rows, "confusions");
}

function matrix({ labels, confusions }) {
  const names = Object.keys(labels).sort((a, b) => labels[b].support - labels[a].support);
  const rows = names
    .filter((truth) => labels[truth].support)
    .map((truth) => {
      const { support, recall } = labels[truth];
      const wrong = new Map(
        confusions.filter((c) => c.truth === truth).map((c) => [c.answer, c.count]),
      );
      const counts = names.map((name) =>
        name === truth ? Math.round(recall * support) : (wrong.get(name) ?? 0),
      );
      const cells = counts.map((count, at) =>
        styled(
          element(
            "td",
            { class: names[at] === truth ? "right" : "wrong" },
            count ? number(count) : "",
          ),
          {
            share: count / support,
          },
        ),
      );
      return element(
        "tr",
        {},
        element("th", { scope: "row" }, truth),
        cells,
        element("td", {}, percent(recall)),
      );
    });
  const heads = ["True ↓  Answer →", ...names, "Found"];
  return table("Confusion matrix", heads, rows);
}

function table(title, heads, rows, kind = "matrix") {
  const head = element(
    "tr",
    {},
    heads.map((name) => element("th", { scope: "col" }, name)),
  );
  return element(
    "div",
    { class: `table ${kind}`, role: "region", "aria-label": title, tabindex: 0 },
    element("table", {}, element("thead", {}, head), element("tbody", {}, rows)),
  );
}

function notes(field, examples) {
  const { checked, invented, missed, blanks, unknown = {}, accept = [], labels = {} } = field;
  const strays = Object.keys(unknown);
  const authors = Object.entries(field.answered_by);
  return [
    checked === 0 && "No answered row has a true label.",
    field.is_list &&
      Object.keys(labels).length > MOST_LISTED &&
      `The table has the ${MOST_LISTED} commonest true labels.`,
    strays.length &&
      `True labels that are no choice count as wrong: ${strays.slice(0, 5).join(", ")}.`,
    checked && examples && `${counted(examples, "row")} among the examples went unchecked.`,
    invented != null &&
      `${counted(invented, "value")} invented where the truth has none, and ${number(missed)} missed.`,
    blanks && `${counted(blanks.null + blanks.unchecked, "blank truth")}. ${blanks.assumed}`,
    authors.some(([author]) => author !== "model") &&
      `Answered by: ${authors.map(([author, count]) => `${author === "user" ? "examples" : author} ${number(count)}`).join(", ")}.`,
    ...accept.filter((level) => level.rows).map(guarantee),
    accept[0]?.rows === 0 &&
      !accept[1].rows &&
      `The checked rows show no confidence from which new rows are ${percent(accept[0].accuracy)} right.`,
  ].filter(Boolean);
}

function guarantee({ threshold, share, accuracy: target }) {
  const which = threshold
    ? ` with a confidence of ${threshold} or more (about ${percent(share)} of all)`
    : "";
  return `New rows${which} are at least ${percent(target)} right, with 95% certainty.`;
}
