// Start the parts, and switch between the views.

import { startChat } from "./chat.js";
import { byId } from "./dom.js";
import { startJobForm } from "./job-form.js";
import { followJobs, refreshJobs } from "./job-list.js";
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

addEventListener("hashchange", () => {
  if (showView() === "jobs") refreshJobs();
});

// On a phone, a focused field would bring up the keyboard.
if (showView() === "chat" && matchMedia("(pointer: fine)").matches) byId("message").focus();
startChat();
startJobForm();
watchServer({
  onNewServer: () => Promise.all([loadModels(), refreshJobs()]),
  onSample: followJobs,
});
