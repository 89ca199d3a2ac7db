// Keep the charts on a job's card up to date with the job's answers.

import { call } from "./api.js";
import { columnPicker, element, setText } from "./dom.js";
import { chart, truthsOf } from "./job-charts.js";
import { load, save } from "./saved.js";

export class Checks {
  node = element("div", { class: "checks" });
  #problem = element("p", { class: "problem", role: "alert" });
  #holders = new Map();
  #isCounting = false;
  /** The job's progress and the truth columns for which the charts were last counted. */
  #counted = null;
  #progress;
  #truths;
  #path;
  #savedAs;

  constructor(job, { labelled, columns, form }) {
    this.#path = `internal/page/jobs/${job.id}/checks`;
    this.#savedAs = `truths.${job.id}`;
    this.#truths = load(this.#savedAs, truthsOf(form?.fields ?? []));
    for (const name of labelled) {
      const picker = columnPicker(columns, this.#truths[name]);
      picker.addEventListener("change", () => {
        this.#truths = { ...this.#truths, [name]: picker.value || undefined };
        save(this.#savedAs, this.#truths, { tabOnly: true });
        this.#count();
      });
      const label = labelled.length > 1 ? `True labels of ${name}` : "True labels";
      this.#holders.set(name, element("div"));
      const truth = columns.length > 0 && element("label", { class: "truth" }, label, picker);
      this.node.append(element("div", {}, this.#holders.get(name), truth));
    }
    this.node.append(this.#problem);
  }

  remove() {
    save(this.#savedAs, null, { tabOnly: true });
    this.node.remove();
  }

  update({ run, done, failed }) {
    this.#progress = [run, done, failed];
    this.#count();
  }

  async #count() {
    if (this.#isCounting) return;
    this.#isCounting = true;
    const wanted = () => JSON.stringify([this.#progress, this.#truths]);
    try {
      while (this.#counted !== wanted()) {
        const asked = wanted();
        const { fields, behind, examples } = await call("POST", this.#path, {
          truths: this.#truths,
        });
        for (const [name, holder] of this.#holders) {
          const scrolled = holder.querySelector(".matrix")?.scrollLeft;
          holder.replaceChildren(chart(name, fields[name], examples));
          holder.querySelector(".matrix")?.scrollTo(scrolled ?? 0, 0);
        }
        if (!behind) this.#counted = asked;
      }
      setText(this.#problem, "");
    } catch (error) {
      if (!error.isUnreachable) setText(this.#problem, error.message);
    }
    this.#isCounting = false;
  }
}
