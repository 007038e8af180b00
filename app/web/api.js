// Calling the server. Paths are relative, so the page also works under --api-prefix or behind a proxy.

/** Throws an error with the server's message, and if it answered, with `status` and the error's `details`. */
async function call(path, key, options = {}) {
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { headers, ...options }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `The server answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status, details: body?.error });
}

/** `model` is optional, and must be loaded already. */
export async function fetchProperties(key, model) {
  return (await call(model ? `props?${new URLSearchParams({ model, autoload: false })}` : "props", key)).json();
}

export async function fetchModels(key) {
  return (await (await call("v1/models", key)).json()).models;
}

export async function countTokens(request, key) {
  const body = JSON.stringify(request);
  return (await (await call("v1/chat/completions/input_tokens", key, { method: "POST", body })).json()).input_tokens;
}

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    yield* lines;
  }
}

/** Yields the chunks of a chat completion, and throws unless the stream reaches its end marker. */
export async function* streamChat(request, key, signal) {
  const body = JSON.stringify({ ...request, stream: true });
  for await (const line of linesOf(await call("v1/chat/completions", key, { method: "POST", body, signal }))) {
    if (line === "data: [DONE]") return;
    if (!line.startsWith("data: ")) continue;
    const chunk = JSON.parse(line.slice("data: ".length));
    if (chunk.error) throw new Error(chunk.error.message);
    yield chunk;
  }
  throw new Error("The connection was lost before the reply ended.");
}
