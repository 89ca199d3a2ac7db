// A job's checks as pictures: how often each label was given, its accuracy, and its confusions.

import { element } from "./dom.js";
import { counted, number, percent } from "./format.js";

const MOST_BARS = 20;
const FEWEST_TO_ACCEPT = 20;
const MOST_IN_MATRIX = 12;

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
    bars(field.counts),
    isChecked && [accuracy(field), matrix(field)],
    notes(field, examples).map((note) => element("p", { class: "quiet" }, note)),
  );
}

/** Through the style object, since the page's policy allows no style attribute. */
function styled(node, properties) {
  for (const [name, value] of Object.entries(properties))
    node.style.setProperty(`--${name}`, value);
  return node;
}

function bars(counts) {
  const all = Object.entries(counts).sort((a, b) => b[1] - a[1]);
  const total = all.reduce((sum, [, count]) => sum + count, 0);
  const rest = all.slice(MOST_BARS).reduce((sum, [, count]) => sum + count, 0);
  const shown = all.slice(0, MOST_BARS);
  if (all.length > MOST_BARS) shown.push([`${all.length - MOST_BARS} more labels`, rest]);
  const most = Math.max(1, all[0][1], rest);
  const rows = shown.map(([label, count]) =>
    element(
      "li",
      {},
      element("span", { dir: "auto", title: label }, label),
      styled(element("span", { class: "bar" }), { share: count / most }),
      element("span", { class: "quiet" }, `${number(count)} · ${percent(count / (total || 1))}`),
    ),
  );
  return element("ol", { class: "bars", "aria-label": "Answers by label" }, rows);
}

function accuracy({ accuracy: share, checked, interval: [low, high] }) {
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
  );
}

function matrix({ labels, confusions }) {
  const bySupport = Object.keys(labels).sort((a, b) => labels[b].support - labels[a].support);
  const names = bySupport.slice(0, MOST_IN_MATRIX);
  const hasRest = bySupport.length > names.length;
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
      if (hasRest) counts.push(support - counts.reduce((sum, count) => sum + count));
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
  const heads = ["True ↓  Answer →", ...names, ...(hasRest ? ["Others"] : []), "Found"];
  const head = element(
    "tr",
    {},
    heads.map((name) => element("th", { scope: "col" }, name)),
  );
  return element(
    "div",
    { class: "table matrix", role: "region", "aria-label": "Confusion matrix", tabindex: 0 },
    element("table", {}, element("thead", {}, head), element("tbody", {}, rows)),
  );
}

function notes({ checked, unknown = {}, accept = [], labels = {} }, examples) {
  const strays = Object.keys(unknown);
  const [level] = accept;
  return [
    checked === 0 && "No answered row has a true label.",
    Object.keys(labels).length > MOST_IN_MATRIX &&
      `The matrix has the ${MOST_IN_MATRIX} commonest true labels.`,
    strays.length &&
      `True labels that are no choice count as wrong: ${strays.slice(0, 5).join(", ")}.`,
    checked &&
      examples &&
      `${counted(examples, "row")} that the model saw as examples went unchecked.`,
    level?.rows >= FEWEST_TO_ACCEPT &&
      `With a confidence of ${level.threshold} or more, ${counted(level.rows, "row")} (${percent(level.share)}) are at least ${percent(level.accuracy)} right.`,
  ].filter(Boolean);
}
