// The page's entry point. It starts the chat and the jobs, switches views, and takes dropped files.

import { attach } from "./chat-composer.js";
import { isImage } from "./chat-images.js";
import { redrawChat, startChat } from "./chat.js";
import { byId } from "./dom.js";
import { chooseFile, readIfUnread, usesRowsOf } from "./job-file.js";
import { fillForm, startJobForm } from "./job-form.js";
import { followJobs, refreshJobs, startJobList } from "./job-list.js";
import { watchServer } from "./live.js";
import { loadModels } from "./models.js";

function showView() {
  const view = location.hash === "#jobs" ? "jobs" : "chat";
  for (const link of document.querySelectorAll("nav a")) {
    const name = link.hash.slice(1);
    byId(`${name}-view`).hidden = name !== view;
    link.ariaCurrent = name === view ? "page" : null;
  }
  return view;
}

/**
 * Accepts a drop anywhere on the page. After a drop that missed a smaller target, the browser would
 * leave the page to open the file.
 */
function acceptDrops() {
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    document.body.classList.add("dragging");
  });
  addEventListener("dragleave", () => document.body.classList.remove("dragging"));
  addEventListener("drop", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    document.body.classList.remove("dragging");
    const files = [...event.dataTransfer.files];
    const isForChat = showView() === "chat" && files.length > 0 && files.every(isImage);
    location.hash = isForChat ? "#chat" : "#jobs";
    showView();
    (isForChat ? attach : chooseFile)(files);
  });
}

addEventListener("hashchange", () => {
  if (showView() === "jobs") refreshJobs();
});
// The library may have gained a model while the page was in the background.
addEventListener("focus", () => loadModels().catch(() => {}));

// On a phone, a focused field would bring up the keyboard.
if (showView() === "chat" && matchMedia("(pointer: fine)").matches) byId("message").focus();
startChat();
startJobForm();
startJobList({ startFrom: fillForm, usesRowsOf });
acceptDrops();
watchServer({
  onNewServer: () => Promise.all([loadModels(), refreshJobs(), readIfUnread(), redrawChat()]),
  onSample: followJobs,
});
