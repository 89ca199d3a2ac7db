// Send the review's changes to the server one after another, so that the last change wins.

import { call } from "./api.js";
import { byId, pause, setText } from "./dom.js";

const RETRY_MILLISECONDS = 1000;
const WAITING =
  "The server doesn't answer. Keep this tab open: your labels are saved when it is back.";

let queue = Promise.resolve();
let unsaved = 0;

addEventListener("beforeunload", (event) => unsaved && event.preventDefault());

export const allSaved = () => queue;

export const warn = (text) => setText(byId("review-unsaved"), text);

/** Runs `action` after all earlier actions. The action must not throw. */
export function enqueue(action) {
  unsaved += 1;
  queue = queue.then(action).finally(() => (unsaved -= 1));
}

/** Posts a change, and tries again for as long as the server doesn't answer. */
export async function postWhenBack(path, change) {
  for (;;) {
    try {
      const reply = await call("POST", path, change);
      if (byId("review-unsaved").textContent === WAITING) warn("");
      return reply;
    } catch (error) {
      if (!error.isUnreachable) throw error;
      warn(WAITING);
      await pause(RETRY_MILLISECONDS);
    }
  }
}
