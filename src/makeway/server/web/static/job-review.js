// The dialog in which a person reviews a job's answers, and has the job learn from that.

import { call } from "./api.js";
import { byId, pause, setText, whileBusy } from "./dom.js";
import { number } from "./format.js";
import { outcomeNodes, reviewCount } from "./job-outcome.js";
import { ReviewList } from "./review-list.js";
import { allSaved, warn } from "./review-saving.js";

const POLL_MILLISECONDS = 700;
const ABOUT = {
  doubtful: "These rows teach the job most. Correct or confirm some, and then relabel.",
  sample:
    "Review these rows in their order. They teach nothing, and so show how accurate the job is.",
  reviewed: "These are the rows that you have reviewed, the latest first.",
};

const dialog = byId("review");
const body = byId("review-rows");
const [fieldPicker, filter] = [byId("review-field"), byId("review-filter")];
/** The open review. A late reply is dropped if its review is no longer this object. */
let review = null;
let list = null;

[fieldPicker, filter].forEach((picker) => picker.addEventListener("change", showList));
byId("close-review").addEventListener("click", () => dialog.close());
byId("review-more").addEventListener("click", () => list.more());
byId("review-undo").addEventListener("click", () => list.undo());
byId("relabel").addEventListener("click", ({ target }) => whileBusy([target], relabel));
dialog.addEventListener("keydown", (event) => list.onKey(event));
body.addEventListener("focusin", ({ target }) => list.onFocus(target));
// Safari gives a button no focus when the button is pressed.
body.addEventListener("click", ({ target }) => list.onFocus(target), true);
document.addEventListener("selectionchange", () => dialog.open && list.onSelection());
dialog.addEventListener("close", () => {
  if (dialog.open) return;
  allSaved().then(review.onClose);
  list.close();
  review = null;
});

export function openReview(job, fields, onClose) {
  const path = `internal/page/jobs/${job.id}`;
  review = { path, fields, isExtracted: job.task === "extract", onClose };
  const thisReview = review;
  Object.assign(thisReview, { isRunning: job.status === "in_progress", isOutdated: true });
  setText(byId("review-title"), `Review ${job.name.replace(/^.*[\\/]/, "")}`);
  fieldPicker.replaceChildren(...fields.map((name) => new Option(`by ${name}`, name)));
  fieldPicker.hidden = fields.length < 2;
  filter.value = "doubtful";
  warn("");
  for (const id of ["review-count", "review-outcome", "review-progress"])
    byId(id).replaceChildren();
  dialog.showModal();
  showList().then(() => list.focusFirst());
  follow(thisReview);
}

function showList() {
  const thisReview = review;
  const onChange = () => (thisReview.isOutdated = true);
  list?.close();
  list = new ReviewList({
    ...thisReview,
    field: fieldPicker.value,
    listing: filter.value,
    onChange,
  });
  setText(byId("review-about"), ABOUT[filter.value]);
  return list.more();
}

async function relabel() {
  const thisReview = review;
  warn("");
  try {
    await allSaved();
    setText(byId("review-progress"), "Relabelling…");
    await call("POST", `${thisReview.path}/relabel`);
    Object.assign(thisReview, { isRunning: true, isRelabelling: true, isOutdated: true });
    if (review === thisReview) await showList();
  } catch (error) {
    setText(byId("review-progress"), "");
    warn(error.message);
  }
}

async function follow(thisReview) {
  while (review === thisReview) {
    try {
      if (thisReview.isRunning) await showProgress(thisReview);
      if (thisReview.isOutdated) await showOutcome(thisReview);
    } catch (error) {
      thisReview.isOutdated = Boolean(error.isUnreachable);
    }
    await pause(POLL_MILLISECONDS);
  }
}

async function showProgress(thisReview) {
  const { status, stage, problem, done, failed, total } = await call("GET", thisReview.path);
  if (review !== thisReview) return;
  thisReview.isRunning = status === "in_progress";
  const progress =
    problem ?? (stage ? `Now ${stage}…` : `${number(done + failed)} of ${number(total)} rows`);
  setText(byId("review-progress"), thisReview.isRunning ? progress : "");
  thisReview.isOutdated ||= !thisReview.isRunning;
  // Unless the user has gone on reviewing, the list is sorted anew once all rows are relabelled.
  if (thisReview.isRelabelling && !thisReview.isRunning && !list.isInUse) await showList();
  else await list.catchUp();
  thisReview.isRelabelling &&= thisReview.isRunning;
}

async function showOutcome(thisReview) {
  thisReview.isOutdated = false;
  const outcome = await call("GET", `${thisReview.path}/outcome`);
  if (review !== thisReview) return;
  setText(byId("review-count"), reviewCount(outcome));
  byId("review-outcome").replaceChildren(...outcomeNodes(outcome));
}
