// One question and its answer, on the page.

import { button, copyButton, element, setText } from "./dom.js";
import { counted, latency } from "./format.js";
import { codeBlock, markdown } from "./markdown.js";

const ENDINGS = { stopped: "Stopped", length: "Cut off at a limit" };

export class ExchangeView {
  #thought = element("p", { dir: "auto" });
  #thoughtTitle = element("summary");
  #reasoning = element("details", { class: "reasoning" }, this.#thoughtTitle, this.#thought);
  #answer = element("div", { class: "answer" });
  #problem = element("p", { class: "problem", role: "alert" });
  #figures = element("span", { class: "figures quiet" });
  #copy = copyButton(() => this.exchange.answer);
  #foot;

  constructor(exchange, onRetry) {
    this.exchange = exchange;
    const retry = button("Retry", onRetry, { class: "plain small retry" });
    this.#foot = element("div", { class: "actions" }, this.#figures, this.#copy, retry);
    const question = element("p", { class: "question", dir: "auto" }, exchange.question);
    this.node = element(
      "li",
      {},
      question,
      this.#reasoning,
      this.#answer,
      this.#problem,
      this.#foot,
    );
    this.update();
  }

  update() {
    const { answer, reasoning, isJson, ending, problem } = this.exchange;
    this.#reasoning.hidden = !reasoning;
    setText(this.#thoughtTitle, ending || answer ? "Reasoning" : "Reasoning…");
    setText(this.#thought, reasoning.trim());
    this.#answer.ariaBusy = String(!ending);
    this.#showAnswer(
      isJson && answer ? [codeBlock(answer, "json", { wrapped: true })] : markdown(answer),
    );
    setText(this.#problem, problem ?? "");
    setText(this.#figures, figures(this.exchange));
    this.#figures.hidden = !this.#figures.textContent;
    this.#copy.hidden = !answer;
    this.#foot.hidden = !ending;
  }

  /** Blocks that are finished stay in place, so one can select from them while more arrives. */
  #showAnswer(blocks) {
    const shown = [...this.#answer.children];
    let same = 0;
    while (same < blocks.length && blocks[same].isEqualNode(shown[same] ?? null)) same += 1;
    shown.slice(same).forEach((block) => block.remove());
    this.#answer.append(...blocks.slice(same));
  }
}

/** The server's metrics come last, so a stopped answer has only what the browser measured. */
function figures({ ending, metrics, firstTokenSeconds, model }) {
  const ttft = metrics?.ttft ?? firstTokenSeconds;
  const parts = [
    ENDINGS[ending],
    ttft != null && `${latency(ttft)} to first token`,
    metrics && `${metrics.tps.toFixed(1)} tokens/s`,
    metrics && counted(metrics.tokens, "token"),
    model,
  ];
  return parts.filter(Boolean).join(" · ");
}
