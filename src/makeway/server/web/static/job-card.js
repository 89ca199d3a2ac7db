// Show one job: its progress, its settings, and what the user can do with it.

import { call, request } from "./api.js";
import { button, element, setText, whileBusy } from "./dom.js";
import { counted, duration, moment, number } from "./format.js";
import { Checks } from "./job-checks.js";
import { remediesFor } from "./job-remedies.js";
import { hasReviews, outcomeNodes, reviewCount } from "./job-outcome.js";
import { Pace } from "./job-pace.js";
import { openReview } from "./job-review.js";
import { answerTable } from "./job-tables.js";

const STATES = {
  in_progress: "Running",
  held: "Held up",
  unknown: "No word from the server",
  paused: "Paused",
  finalizing: "Finishing",
  completed: "Finished",
  flawed: "Finished with failures",
  failed: "Failed",
  cancelling: "Cancelling",
  cancelled: "Cancelled",
};
const ORIGINS = { command: "from the command line or Python", api: "from the Batch API" };
const FORMATS = { xlsx: "Excel", csv: "CSV", tsv: "TSV", jsonl: "JSONL" };

const section = (title, ...children) =>
  element("details", {}, element("summary", {}, title), children);

export class JobCard {
  #pace = new Pace();
  #badge = element("span", { class: "badge", role: "status" });
  #bar = element("progress", { "aria-label": "Rows finished" });
  #counts = element("p", { class: "counts" });
  #method = element("p", { class: "quiet", role: "status" });
  #holdUp = element("p", { class: "problem", role: "alert" });
  #problem = element("p", { class: "problem", role: "alert" });
  #remedies = element("ul", { class: "remedies" });
  #outcome = element("div", { class: "outcome", role: "status" });
  #labels = section("Labels");
  #answers = section("", element("div"));
  #settings = section("Settings", element("dl"));
  #format = element("select", { "aria-label": "Format" });
  #download = this.#action("Download", () => this.#save());
  #review = button("", () =>
    openReview(this.job, this.#details.reviewable, () => this.#reviewed()),
  );
  #cancel = this.#action("Cancel", () => this.#change("cancel"));
  #resume = this.#action("Resume", () => this.#change("resume", {}));
  #reuse = button("New job from this", () => this.#list.startFrom(this.job, this.#details.form));
  #delete = this.#action("Delete", () => this.#remove(), "plain last");
  #checks = null;
  #details = null;
  /** The job's state when its details were last requested. A new state needs new details. */
  #detailed = null;
  #isCurrent = true;
  #list;

  /** `list` has `refresh()`, `startFrom(job, form)` and `usesRowsOf(job)`. */
  constructor(job, list, { isUnfolded }) {
    this.#list = list;
    const formats = job.origin === "api" ? ["jsonl"] : Object.keys(FORMATS);
    const extension = job.name.split(".").pop().toLowerCase();
    const usual = formats.includes(extension) ? extension : "csv";
    this.#format.append(
      ...formats.map((kind) => new Option(FORMATS[kind], kind, false, kind === usual)),
    );
    this.#labels.open = isUnfolded;
    this.#labels.addEventListener("toggle", () => this.#showChecks());
    const about = [job.sheet, job.model, ORIGINS[job.origin], moment(job.created)];
    const controls = [this.#cancel, this.#download, this.#format, this.#review, this.#resume];
    this.node = element(
      "li",
      { class: "card job", tabindex: -1 },
      element(
        "div",
        { class: "actions" },
        element("h3", {}, job.name),
        this.#badge,
        element("span", { class: "quiet last" }, about.filter(Boolean).join(" · ")),
      ),
      element("p", { class: "prompt quiet", dir: "auto" }, job.prompt),
      [this.#bar, this.#counts, this.#method, this.#holdUp, this.#remedies, this.#problem],
      [this.#outcome, this.#labels, this.#answers, this.#settings],
      element("div", { class: "actions" }, controls, this.#reuse, this.#delete),
    );
  }

  get isRunning() {
    return this.job.status === "in_progress";
  }

  get summary() {
    const { done, failed, skipped, total } = this.job;
    const rate = this.#pace.rowsPerSecond;
    const left = rate
      ? `about ${duration((total - done - failed) / rate)} left`
      : "estimating the time left";
    const parts = [
      `${number(done + failed)} of ${counted(total, "row")}`,
      failed && `${number(failed)} failed`,
      skipped && `${number(skipped)} skipped as empty`,
      this.#state === "in_progress" && left,
    ];
    return parts.filter(Boolean).join(" · ");
  }

  update(job, { isSeen }) {
    if (job.status !== this.job?.status || job.run !== this.job.run) setText(this.#problem, "");
    this.job = job;
    this.#isCurrent = true;
    if (this.isRunning) this.#pace.add(Date.now() / 1000, job.done + job.failed);
    else this.#pace.reset();
    this.#show();
    if (!isSeen) return;
    this.#loadDetails();
    this.#showChecks();
  }

  /** Shows a running job's state as unknown, because the server doesn't answer. */
  doubt() {
    this.#isCurrent = false;
    this.#pace.reset();
    this.#show();
  }

  get #state() {
    const { status, problem, done, failed } = this.job;
    if (this.isRunning) {
      if (!this.#isCurrent) return "unknown";
      return problem ? "held" : status;
    }
    if (status === "completed" && failed) return done ? "flawed" : "failed";
    return status;
  }

  get #path() {
    return `internal/page/jobs/${this.job.id}`;
  }

  #show() {
    const { done, failed, total, problem, origin } = this.job;
    const [finished, state] = [done + failed, this.#state];
    const { labelled = [], reviewable = [], form, sample } = this.#details ?? {};
    this.node.dataset.state = state;
    Object.assign(this.#bar, { max: total || 1, value: finished });
    setText(this.#badge, STATES[state] ?? state);
    setText(this.#counts, this.summary);
    const { stage, findings } = this.job;
    setText(this.#method, this.isRunning && stage ? `Now ${stage}…` : (findings.method ?? ""));
    this.#method.hidden = !this.#method.textContent;
    setText(this.#holdUp, state === "held" ? problem : "");
    setText(this.#answers.firstChild, failed ? "First answers and first failure" : "First answers");
    setText(this.#download, finished < total ? "Download finished rows" : "Download");
    setText(this.#resume, finished < total ? "Resume" : "Retry failed rows");
    this.#download.classList.toggle("primary", state === "completed");
    const focused = document.activeElement;
    this.#download.hidden = this.#format.hidden = !finished;
    this.#answers.hidden = !sample?.rows.length;
    this.#labels.hidden = !labelled.length;
    setText(
      this.#review,
      labelled.length && this.job.task === "batch" ? "Review labels" : "Review values",
    );
    this.#review.hidden = !reviewable.length || !done;
    this.#remedies.hidden = this.isRunning || !failed;
    // Cancel keeps its place, so that the second click of a double click hits no other button.
    this.#cancel.hidden = !this.isRunning && !state.startsWith("cancel");
    this.#cancel.disabled = !this.isRunning;
    this.#resume.hidden = this.isRunning || done === total || origin === "api";
    this.#reuse.hidden = !form;
    this.#delete.hidden = this.isRunning;
    if (focused.closest("[hidden], :disabled") && this.node.contains(focused)) this.node.focus();
  }

  async #loadDetails() {
    const { run, status, done, failed } = this.job;
    const asked = JSON.stringify([run, status, Math.min(done, 3), failed > 0]);
    if (this.#detailed === asked) return;
    this.#detailed = asked;
    const details = await call("GET", `${this.#path}/details`).catch(() => null);
    if (this.#detailed !== asked) return;
    if (details) this.#showDetails(details);
    else this.#detailed = null;
  }

  #showDetails(details) {
    const truthsIn = (each) => JSON.stringify(each.form?.fields.map((field) => field.truth));
    if (this.#checks && truthsIn(details) !== truthsIn(this.#details)) {
      this.#checks.remove();
      this.#checks = null;
      this.#labels.open = true;
    }
    this.#details = details;
    const { settings, sample, failures, labelled } = details;
    const terms = settings.flatMap(([name, text]) => [
      element("dt", {}, name),
      element("dd", { dir: "auto" }, text),
    ]);
    this.#settings.lastChild.replaceChildren(...terms);
    this.#answers.lastChild.replaceChildren(sample ? answerTable(sample) : "");
    const remedies = remediesFor(failures ?? {}).map(({ text, label, retry }) => {
      const control = retry && this.#action(label, () => this.#change("resume", retry), "primary");
      return element("li", { class: "actions" }, element("span", {}, text), control);
    });
    this.#remedies.replaceChildren(...remedies);
    if (labelled?.length && !this.#checks) {
      this.#checks = new Checks(this.job, details);
      this.#labels.append(this.#checks.node);
    }
    this.#show();
    this.#showChecks();
    if (details.reviewable?.length) this.#showOutcome();
  }

  async #showOutcome() {
    const outcome = await call("GET", `${this.#path}/outcome`).catch(() => null);
    if (!outcome) return;
    const count = hasReviews(outcome) ? [element("p", {}, reviewCount(outcome))] : [];
    this.#outcome.replaceChildren(...count, ...outcomeNodes(outcome));
  }

  #showChecks() {
    if (this.#labels.open) this.#checks?.update(this.job);
  }

  #reviewed() {
    this.#showOutcome();
    this.#list.refresh();
  }

  #action(label, run, style) {
    const control = button(label, () => whileBusy([control], () => this.#reporting(run)), {
      class: style,
    });
    return control;
  }

  async #reporting(run) {
    this.#problem.textContent = "";
    try {
      await run();
    } catch (error) {
      this.#problem.textContent = error.message;
    }
  }

  async #change(verb, body) {
    await call("POST", `${this.#path}/${verb}`, body).finally(this.#list.refresh);
  }

  async #remove() {
    if (!confirm(`Delete the job on ${this.job.name}, with its answers and corrections?`)) return;
    const keepsRows = this.#list.usesRowsOf(this.job, { isDeleted: true });
    await call("DELETE", `${this.#path}?keep_rows=${keepsRows}`).finally(this.#list.refresh);
  }

  /** Fetches the output and then saves it, because a plain link can't send the key in a header. */
  async #save() {
    const kind = this.#format.value;
    const part = this.job.done + this.job.failed < this.job.total ? "-so-far" : "";
    const stem = this.job.name.replace(/^.*[\\/]/, "").replace(/\.[^.]*$/, "");
    const response = await request("GET", `${this.#path}/download?kind=${kind}`);
    const href = URL.createObjectURL(await response.blob());
    element("a", { href, download: `${stem}-answers${part}.${kind}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
}
