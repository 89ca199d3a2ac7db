// Assign the number keys to labels.

const NUMBERED = 9;

/**
 * Returns a map from digits to labels. If labels are numbers, a digit selects only the label that
 * has that number.
 */
export function keysFor(labels) {
  if (labels.some((label) => /^[-+]?\d/.test(label))) {
    const digitOf = (label) => label.match(/^\d(?![\d.,])/)?.[0];
    const isAlone = (label) => labels.filter((each) => digitOf(each) === digitOf(label)).length < 2;
    const keyed = labels.filter((label) => digitOf(label) && isAlone(label));
    return new Map(keyed.map((label) => [digitOf(label), label]));
  }
  return new Map(labels.slice(0, NUMBERED).map((label, at) => [`${at + 1}`, label]));
}
