// The message that is being written, and the button that sends it or stops the answer.

import { isImage, takeImages, thumbnail } from "./chat-images.js";
import { dropImages } from "./conversations.js";
import { button, byId, element } from "./dom.js";
import { chosenModel } from "./models.js";

/** Send and Stop replace each other, so the second tap of a double tap would hit the other. */
const DOUBLE_TAP_MILLISECONDS = 600;

const message = byId("message");
let chat;
let pressed = { control: null, at: -Infinity };

/** `callbacks` has `draft()`, which returns the draft, and `onDraft()`, `send()` and `stop()`. */
export function startComposer(callbacks) {
  chat = callbacks;
  byId("composer").addEventListener("submit", (event) => event.preventDefault());
  for (const name of ["send", "stop"]) {
    byId(name).addEventListener("click", ({ timeStamp }) => {
      if (pressed.control !== name && timeStamp - pressed.at < DOUBLE_TAP_MILLISECONDS) return;
      pressed = { control: name, at: timeStamp };
      chat[name]();
    });
  }
  message.addEventListener("keydown", (event) => {
    // On a phone, Enter doesn't send, because the keyboard has no other way to start a new line.
    const sends =
      event.key === "Enter" && !event.shiftKey && !matchMedia("(pointer: coarse)").matches;
    if (!sends || event.isComposing) return;
    event.preventDefault();
    chat.send();
  });
  message.addEventListener("input", () => {
    chat.draft().question = message.value;
    fit();
    chat.onDraft();
  });
  message.addEventListener("paste", (event) => {
    const { files, types } = event.clipboardData;
    // Cells that are copied from a spreadsheet come as a picture too.
    if (![...files].some(isImage) || (types.includes("text/plain") && types.includes("text/html")))
      return;
    event.preventDefault();
    attach([...files].filter(isImage));
  });
  byId("add-image").addEventListener("click", () => byId("image-file").click());
  byId("image-file").addEventListener("change", async ({ target }) => {
    await attach([...target.files]);
    target.value = "";
  });
  for (const name of ["input", "change"])
    byId("model").addEventListener(name, () => (byId("add-image").hidden = !chosenModel().sees));
}

export async function attach(files) {
  const draft = chat.draft();
  byId("chat-problem").textContent = "";
  try {
    draft.images.push(...(await takeImages(files)));
  } catch (error) {
    byId("chat-problem").textContent = error.message;
    return;
  }
  chat.onDraft();
  showDraft();
}

export function showDraft() {
  const draft = chat.draft();
  if (message.value !== draft.question) message.value = draft.question;
  fit();
  const items = draft.images.map((id) => {
    const remove = () => {
      draft.images.splice(draft.images.indexOf(id), 1);
      chat.onDraft();
      dropImages([id]);
      showDraft();
      message.focus();
    };
    const control = button("✕", remove, { class: "small", "aria-label": "Remove the image" });
    return element("span", {}, thumbnail(id), control);
  });
  byId("draft-images").replaceChildren(...items);
}

export function showWriting(isWriting) {
  const [shown, hidden] = (isWriting ? ["stop", "send"] : ["send", "stop"]).map(byId);
  shown.hidden = false;
  if (document.activeElement === hidden) shown.focus();
  hidden.hidden = true;
}

function fit() {
  message.style.height = "auto";
  if (message.scrollHeight) message.style.height = `${message.scrollHeight}px`;
}
