// Estimate a job's speed from the counts that this tab has seen.

const WINDOW_SECONDS = 120;
const LEAST_SECONDS = 2;

export class Pace {
  /** The moments when the count rose. Rows finish in bursts, so other moments would skew a rate. */
  #rises = [];
  #last = null;

  add(time, finished) {
    if (this.#last && (finished < this.#last.finished || time - this.#last.time > WINDOW_SECONDS))
      this.reset();
    if (this.#last && finished > this.#last.finished) this.#rises.push({ time, finished });
    this.#last = { time, finished };
    while (this.#rises.length > 2 && time - this.#rises[1].time > WINDOW_SECONDS)
      this.#rises.shift();
  }

  reset() {
    this.#rises = [];
    this.#last = null;
  }

  /** The rate, or null until there are enough samples. */
  get rowsPerSecond() {
    const [first, last] = [this.#rises[0], this.#rises.at(-1)];
    if (!first || last.time - first.time < LEAST_SECONDS) return null;
    return (last.finished - first.finished) / (last.time - first.time);
  }
}
