// Send requests to the server. Paths are relative, so the page works below a proxy's prefix too.

import { askForKey, currentKey, keyHeader } from "./key.js";

class Refused extends Error {
  constructor({ message, param, code }, status) {
    super(message);
    Object.assign(this, { param, code, status });
  }
}

const unreachable = (message) => Object.assign(new Error(message), { isUnreachable: true });

export async function request(method, path, content, signal) {
  const body =
    content === undefined || content instanceof FormData ? content : JSON.stringify(content);
  for (;;) {
    const key = currentKey();
    const response = await fetch(path, { method, body, signal, headers: keyHeader() }).catch(() => {
      throw unreachable("The server doesn't answer. Is makeway still running?");
    });
    if (response.ok) return response;
    if (response.status !== 401) throw await refusal(response);
    await askForKey(key);
  }
}

export const call = async (method, path, content) => (await request(method, path, content)).json();

/** Yields the objects in a stream of server-sent events. Throws if the stream breaks off. */
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw unreachable("The connection broke off in mid-answer. If makeway runs, retry.");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Refused(event.error);
      yield event;
    }
  }
}

async function refusal(response) {
  const body = await response.json().catch(() => null);
  const unexplained = { message: `The server answered with status ${response.status}.` };
  return new Refused(body?.error?.message ? body.error : unexplained, response.status);
}
