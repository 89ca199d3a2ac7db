// Remember values in the browser. Each tab has its own, and a new tab starts with the latest.

const fullName = (name) => `makeway.${name}`;

export function load(name, fallback) {
  try {
    const text = sessionStorage.getItem(fullName(name)) ?? localStorage.getItem(fullName(name));
    return JSON.parse(text) ?? fallback;
  } catch {
    return fallback;
  }
}

export function save(name, value, { tabOnly = false } = {}) {
  try {
    sessionStorage.setItem(fullName(name), JSON.stringify(value));
    if (!tabOnly) localStorage.setItem(fullName(name), JSON.stringify(value));
  } catch {
    // Storage is full or forbidden. The page works without it, until a reload.
  }
}

/** Keeps the values of the named controls within `container`. */
export function rememberControls(name, container) {
  fillControls(container, load(name, {}));
  container.addEventListener("input", () => {
    const values = controlsIn(container).map((control) => [
      control.name,
      control.type === "checkbox" ? control.checked : control.value,
    ]);
    save(name, Object.fromEntries(values));
  });
}

export function fillControls(container, values) {
  for (const control of controlsIn(container).filter((each) => each.name in values)) {
    const value = values[control.name] ?? "";
    // A drop-down list may get its options later, so the value is added as an option now.
    if (control.options && ![...control.options].some((option) => option.value === `${value}`))
      control.add(new Option(value, value));
    control[control.type === "checkbox" ? "checked" : "value"] = value;
  }
}

const controlsIn = (container) => [...container.querySelectorAll("[name]")];
