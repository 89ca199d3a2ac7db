// Ask for the API key, and keep it for the tab. The key is sent only in a header.

import { byId } from "./dom.js";
import { load, save } from "./saved.js";

const dialog = byId("key-dialog");
let key = load("key", "");
let waiting = [];

export const currentKey = () => key;

/** Returns the key's header. A header holds bytes, and the server expects the key's UTF-8. */
export const keyHeader = () =>
  key ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` } : {};

/** Resolves once there is a key to try in place of `refused`. */
export function askForKey(refused) {
  if (key !== refused) return Promise.resolve();
  byId("key-problem").textContent = refused ? "The server refused that key." : "";
  if (!dialog.open) dialog.showModal();
  return new Promise((resolve) => waiting.push(resolve));
}

dialog.addEventListener("submit", (event) => {
  event.preventDefault();
  key = byId("key").value.trim();
  save("key", key, { tabOnly: true });
  event.target.reset();
  waiting.forEach((resolve) => resolve());
  waiting = [];
  dialog.close();
});

// Escape closes a dialog, but nothing on the page works without the key.
dialog.addEventListener("close", () => {
  if (waiting.length && !dialog.open) dialog.showModal();
});
