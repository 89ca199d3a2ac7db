// Choose the model for chats and new jobs, among the server's own models and its library's.

import { call } from "./api.js";
import { byId, element } from "./dom.js";
import { load, save } from "./saved.js";

const picker = byId("model");
let models = [];
picker.addEventListener("change", () => save("model", picker.value));

/** Returns the model's `name`, `context`, `sees` and `loaded`, once the server has answered. */
export const chosenModel = () => models.find((model) => model.name === picker.value) ?? {};

export const hasSeveralModels = () => models.length > 1;

export const modelsThatSee = () => models.filter((model) => model.sees).map((model) => model.name);

export function chooseModel(name) {
  if (!models.some((model) => model.name === name)) return;
  picker.value = name;
  picker.dispatchEvent(new Event("change"));
}

export async function loadModels() {
  const listed = (await call("GET", "internal/page/models")).models;
  if (listed.length && JSON.stringify(listed) === JSON.stringify(models)) return;
  const wanted = [picker.value, load("model"), listed[0]?.name];
  models = listed;
  const groups = [true, false].map((loaded) =>
    element(
      "optgroup",
      { label: loaded ? "Loaded" : "Loads when needed" },
      models
        .filter((model) => model.loaded === loaded)
        .map(({ name, sees }) => new Option(sees ? `${name} (reads images)` : name, name)),
    ),
  );
  picker.replaceChildren(...groups.filter((group) => group.children.length));
  picker.value = wanted.find((name) => models.some((model) => model.name === name));
  picker.hidden = !hasSeveralModels();
  byId("model-name").hidden = !picker.hidden;
  byId("model-name").textContent = models[0]?.name ?? "No chat model";
  picker.dispatchEvent(new Event("input"));
}
