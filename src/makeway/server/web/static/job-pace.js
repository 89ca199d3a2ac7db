// How fast a job goes, from the counts that this tab has seen.

const WINDOW_SECONDS = 120;
const LEAST_SECONDS = 2;

export class Pace {
  /** The moments at which the count rose. Rows land in bursts, so only these give a fair rate. */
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

  /** Null until there is enough to go on. */
  get rowsPerSecond() {
    const [first, last] = [this.#rises[0], this.#rises.at(-1)];
    if (!first || last.time - first.time < LEAST_SECONDS) return null;
    return (last.finished - first.finished) / (last.time - first.time);
  }
}
