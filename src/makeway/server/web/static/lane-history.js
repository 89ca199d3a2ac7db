// Work out how the engine spent the last seconds, from its running totals for each lane.

export const WINDOW_SECONDS = 30;
/** A longer gap between samples is left blank: the tab was hidden, or the server was down. */
const LONGEST_GAP_SECONDS = 3;

export class LaneHistory {
  /** Each interval has `from`, `to`, the seconds spent on each lane, and the KV pool's use. */
  slices = [];
  #last = null;

  /** `busy` maps each model's name to its seconds by lane since it was loaded. */
  add(time, busy, pool) {
    const last = this.#last;
    this.#last = { time, busy };
    this.slices = this.slices.filter((slice) => slice.to > time - WINDOW_SECONDS);
    if (!last || time <= last.time || time - last.time > LONGEST_GAP_SECONDS) return;
    this.slices.push({ from: last.time, to: time, interactive: 0, batch: 0, pool });
    for (const lane of ["interactive", "batch"]) {
      for (const [model, totals] of busy) {
        this.#spend(lane, totals[lane] - (last.busy.get(model) ?? totals)[lane]);
      }
    }
  }

  /**
   * Adds a lane's busy seconds to the slices, newest first. The server counts a step when the step
   * ends, so time that doesn't fit in the newest slice was spent before it.
   */
  #spend(lane, seconds) {
    for (const slice of [...this.slices].reverse()) {
      if (seconds <= 0) return;
      const used = slice.interactive + slice.batch;
      const wasTheOtherLanes = used > 0 && !slice[lane] && slice !== this.slices.at(-1);
      const spent = Math.min(seconds, slice.to - slice.from - used);
      slice[lane] += spent;
      // Steps don't overlap, so time left over at the other lane's step is only polling jitter.
      seconds = wasTheOtherLanes ? 0 : seconds - spent;
    }
  }
}
