// One job: its progress, and what one can do with it.

import { call, request } from "./api.js";
import { button, element, setText, whileBusy } from "./dom.js";
import { counted, duration, moment, number } from "./format.js";
import { Pace } from "./job-pace.js";
import { answerTable } from "./job-tables.js";

const STATUSES = {
  in_progress: "Running",
  paused: "Paused",
  completed: "Finished",
  cancelling: "Cancelling",
  cancelled: "Cancelled",
};
const FORMATS = { xlsx: "Excel", csv: "CSV", tsv: "TSV", jsonl: "JSONL" };

export class JobCard {
  #pace = new Pace();
  #badge = element("span", { class: "badge", role: "status" });
  #bar = element("progress", { "aria-label": "Rows finished" });
  #counts = element("p", { class: "counts" });
  #holdUp = element("p", { class: "problem", role: "alert" });
  #problem = element("p", { class: "problem", role: "alert" });
  #answers = element("div");
  #answersTitle = element("summary");
  #peek = element(
    "details",
    { ontoggle: () => this.#loadAnswers() },
    this.#answersTitle,
    this.#answers,
  );
  #format = element("select", { "aria-label": "Format" });
  #download = this.#action("Download", () => this.#save());
  #cancel = this.#action("Cancel", () => this.#change("cancel"));
  #resume = this.#action("Resume", () => this.#change("resume"));
  #delete = this.#action("Delete", () => this.#remove(), "plain last");
  #onChange;

  constructor(job, onChange) {
    this.#onChange = onChange;
    const own = job.name.split(".").pop().toLowerCase();
    const usual = Object.hasOwn(FORMATS, own) ? own : "csv";
    this.#format.append(
      ...Object.entries(FORMATS).map(
        ([kind, label]) => new Option(label, kind, false, kind === usual),
      ),
    );
    const about = [job.sheet, job.model, moment(job.created)].filter(Boolean).join(" · ");
    this.node = element(
      "li",
      { class: "card job", tabindex: -1 },
      element(
        "div",
        { class: "actions" },
        element("h3", {}, job.name),
        this.#badge,
        element("span", { class: "quiet last" }, about),
      ),
      element("p", { class: "prompt quiet", title: job.prompt }, job.prompt),
      [this.#bar, this.#counts, this.#holdUp, this.#problem, this.#peek],
      element(
        "div",
        { class: "actions" },
        this.#download,
        this.#format,
        this.#cancel,
        this.#resume,
        this.#delete,
      ),
    );
  }

  get isRunning() {
    return this.job.status === "in_progress";
  }

  get summary() {
    const { done, failed, skipped, total, problem } = this.job;
    const rate = this.#pace.rowsPerSecond;
    const left = rate
      ? `about ${duration((total - done - failed) / rate)} left`
      : "estimating the time left";
    const parts = [
      `${number(done + failed)} of ${counted(total, "row")}`,
      failed && `${number(failed)} failed`,
      skipped && `${number(skipped)} skipped as empty`,
      this.isRunning && !problem && left,
    ];
    return parts.filter(Boolean).join(" · ");
  }

  update(job) {
    const ended = this.job && this.job.status !== job.status;
    const finished = job.done + job.failed;
    this.job = job;
    if (this.isRunning) this.#pace.add(Date.now() / 1000, finished);
    else this.#pace.reset();
    this.node.dataset.status = job.status;
    Object.assign(this.#bar, { max: job.total, value: finished });
    setText(this.#badge, STATUSES[job.status] ?? job.status);
    setText(this.#counts, this.summary);
    setText(this.#holdUp, (this.isRunning && job.problem) || "");
    setText(this.#answersTitle, job.failed ? "First answers and first failure" : "First answers");
    setText(this.#download, finished < job.total ? "Download finished rows" : "Download");
    setText(this.#resume, finished < job.total ? "Resume" : "Retry failed rows");
    this.#download.classList.toggle("primary", job.status === "completed");
    const focused = document.activeElement;
    this.#peek.hidden = this.#download.hidden = this.#format.hidden = !finished;
    this.#cancel.hidden = !this.isRunning;
    this.#resume.hidden = this.isRunning || job.done === job.total;
    this.#delete.hidden = this.isRunning;
    if (focused.hidden && this.node.contains(focused)) this.node.focus();
    if (ended) this.#loadAnswers();
  }

  get #path() {
    return `internal/page/jobs/${this.job.id}`;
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

  async #change(verb) {
    await call("POST", `${this.#path}/${verb}`).finally(this.#onChange);
  }

  async #remove() {
    if (!confirm(`Delete the job on ${this.job.name} and its answers?`)) return;
    await call("DELETE", this.#path).finally(this.#onChange);
  }

  #loadAnswers() {
    if (!this.#peek.open) return;
    this.#reporting(async () =>
      this.#answers.replaceChildren(answerTable((await call("GET", this.#path)).sample)),
    );
  }

  /** Fetched and then saved, because a plain link can't carry the key in a header. */
  async #save() {
    const kind = this.#format.value;
    const part = this.job.done + this.job.failed < this.job.total ? "-so-far" : "";
    const response = await request("GET", `${this.#path}/download?kind=${kind}`);
    const href = URL.createObjectURL(await response.blob());
    element("a", {
      href,
      download: `${this.job.name.replace(/\.[^.]*$/, "")}-answers${part}.${kind}`,
    }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
}
