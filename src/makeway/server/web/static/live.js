// Poll /health, and draw the timeline of the two lanes and the KV pool.

import { call } from "./api.js";
import { byId, element, isSmallScreen, pause, setText } from "./dom.js";
import { number } from "./format.js";
import { keyHeader } from "./key.js";
import { LaneHistory, WINDOW_SECONDS } from "./lane-history.js";

const POLL_MILLISECONDS = 250;
const SLOW_POLL_MILLISECONDS = 1000;
const WIDTH = 1000;
const HEIGHT = 100;
/** A smaller share of the KV pool would be drawn thinner than a pixel. */
const LEAST_POOL_SHARE = 0.06;
const STATES = { loading: "Loading the model…", restarting: "Restarting the model…" };

const history = new LaneHistory();
const now = () => performance.now() / 1000;
const total = (models, read) => models.reduce((sum, model) => sum + read(model), 0);

/** `onNewServer` is called on connecting, and when a model is loaded or unloaded. */
export async function watchServer({ onNewServer, onSample }) {
  let known = null;
  byId("live").open = !isSmallScreen();
  for (;;) {
    if (document.hidden) {
      await new Promise((shown) =>
        document.addEventListener("visibilitychange", shown, { once: true }),
      );
    }
    const models = await fetchModels();
    const names = models && JSON.stringify(models.map((model) => [model.model, model.state]));
    if (names && names !== known) onNewServer().catch(() => (known = null));
    known = names;
    showState(models);
    if (models) record(models);
    onSample({ isUp: Boolean(models) });
    draw();
    const quick =
      models &&
      byId("live").open &&
      models.every((model) => model.state === "ready" || model.state === "unloaded");
    await pause(quick ? POLL_MILLISECONDS : SLOW_POLL_MILLISECONDS);
  }
}

async function fetchModels() {
  try {
    // While a model restarts the status is 503, with the usual body.
    const response = await fetch("health", {
      cache: "no-store",
      headers: keyHeader(),
      signal: AbortSignal.timeout(10_000),
    });
    const { status, models } = await response.json();
    // Under an unknown host name, the server lists its models only to a caller with the key. This
    // call makes the page ask for the key.
    if (status && !models) await call("GET", "internal/page/models");
    return models ?? null;
  } catch {
    return null;
  }
}

function showState(models) {
  const passing = models?.map((model) => STATES[model.state]).find(Boolean);
  const loaded = models?.find((model) => model.state === "ready");
  const usual = loaded ? `Ready on ${loaded.device}` : "The model loads when needed";
  setText(byId("server-state"), models ? (passing ?? usual) : "The server doesn't answer");
  byId("server-state").className = models ? (passing ? "" : "usual") : "troubled";
  if (!models) for (const row of ["interactive", "batch", "pool"]) showLoad(row);
}

function record(served) {
  // An adapter repeats the figures of its base model.
  const models = served.filter((model) => !model.base);
  const size = total(models, (model) => model.kv_tokens);
  const held = total(models, (model) => model.kv_in_use);
  const share = size ? held / size : 0;
  history.add(now(), new Map(models.map((model) => [model.model, model.busy_seconds])), share);
  for (const lane of ["interactive", "batch"]) {
    const count = (state) => `${number(total(models, (model) => model[state][lane]))} ${state}`;
    showLoad(lane, `${count("running")},`, count("waiting"));
  }
  if (size) showLoad("pool", `${number(held)} of`, `${number(size)} tokens`);
  else showLoad("pool");
}

/** Shows a row's load in separate parts, so that each can take a line on a narrow screen. */
function showLoad(row, ...parts) {
  const node = byId(`${row}-load`);
  if (node.textContent.trim() === parts.join(" ")) return;
  node.replaceChildren(...parts.flatMap((part) => [element("span", {}, part), " "]));
}

function draw() {
  // Ending at the newest sample keeps the right edge from flickering.
  const end = Math.max(history.slices.at(-1)?.to ?? 0, now() - 1);
  const x = (time) => (WIDTH * (1 - (end - time) / WINDOW_SECONDS)).toFixed(1);
  for (const row of ["interactive", "batch", "pool"]) {
    const bars = history.slices
      .filter((slice) => slice[row] > 1e-4)
      .map((slice) => {
        const share =
          row === "pool"
            ? Math.max(slice.pool, LEAST_POOL_SHARE)
            : slice[row] / (slice.to - slice.from);
        return `M${x(slice.from)} ${HEIGHT}V${(HEIGHT * (1 - share)).toFixed(1)}H${x(slice.to)}V${HEIGHT}Z`;
      });
    byId(`${row}-area`).setAttribute("d", bars.join(""));
  }
}
