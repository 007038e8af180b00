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

/** Those that chat, with their adapters. */
export async function fetchModels(key) {
  const { data, models } = await (await call("v1/models", key)).json();
  const chatting = new Set(models.filter((model) => model.capabilities.includes("completion")).map(({ name }) => name));
  return data.filter(({ id, parent }) => chatting.has(parent ?? id));
}

/** Whoever picks a model and writes to it means to load it, even under --no-models-autoload. */
function post(path, request, key, signal) {
  const options = { method: "POST", body: JSON.stringify(request), signal };
  return call(request.model ? `${path}?autoload=true` : path, key, options);
}

export async function countTokens(request, key) {
  return (await (await post("v1/chat/completions/input_tokens", request, key)).json()).input_tokens;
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
  for await (const line of linesOf(await post("v1/chat/completions", { ...request, stream: true }, key, signal))) {
    if (line === "data: [DONE]") return;
    if (!line.startsWith("data: ")) continue;
    const chunk = JSON.parse(line.slice("data: ".length));
    if (chunk.error) throw new Error(chunk.error.message);
    yield chunk;
  }
  throw new Error("The connection was lost before the reply ended.");
}
