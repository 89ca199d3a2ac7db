// The model that chats and new jobs use.

import { call } from "./api.js";
import { byId } from "./dom.js";
import { load, save } from "./saved.js";

const picker = byId("model");
picker.addEventListener("change", () => save("model", picker.value));

export const chosenModel = () => picker.value || undefined;

export async function loadModels() {
  const { data } = await call("GET", "v1/models");
  const names = data.filter((model) => model.kind === "chat").map((model) => model.id);
  const wanted = load("model");
  picker.replaceChildren(...names.map((name) => new Option(name, name, false, name === wanted)));
  picker.hidden = names.length < 2;
  byId("model-name").hidden = !picker.hidden;
  byId("model-name").textContent = names[0] ?? "No chat model";
}
