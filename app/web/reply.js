// Asking for the next turn of a conversation, and gathering it into a message.

import { streamChat } from "./api.js";

const N_ALTERNATIVES = 5;

export function emptyReply() {
  return { role: "assistant", content: "", reasoning: "", tokens: [] };
}

function requestFor(history, settings) {
  const messages = history.map(({ role, content, reasoning }) => ({
    role,
    content,
    reasoning_content: reasoning || undefined,
  }));
  return {
    messages: settings.system ? [{ role: "system", content: settings.system }, ...messages] : messages,
    ...settings.numbers,
    ...(settings.reasoning && { chat_template_kwargs: { enable_thinking: settings.reasoning === "on" } }),
    reasoning_format: "auto",
    top_logprobs: N_ALTERNATIVES,
    timings_per_token: true,
    return_progress: true,
  };
}

/** A token that ends inside a character has no text of its own: the decoder gives it to the next. */
function tokenOf(score, decoder) {
  return {
    text: decoder.decode(Uint8Array.from(score.bytes), { stream: true }),
    probability: Math.exp(score.logprob),
    alternatives: score.top_logprobs.map(({ id, token, logprob }) => ({
      text: token,
      probability: Math.exp(logprob),
      isChosen: id === score.id,
    })),
  };
}

/** Fills `reply`, and calls `onChange` as it grows. A failure is recorded in the reply, not thrown. */
export async function generate(reply, history, settings, signal, onChange) {
  const decoder = new TextDecoder();
  try {
    for await (const chunk of streamChat(requestFor(history, settings), settings.key, signal)) {
      const { delta, logprobs, finish_reason: finish } = chunk.choices[0];
      reply.content += delta.content ?? "";
      reply.reasoning += delta.reasoning_content ?? "";
      for (const score of logprobs?.content ?? []) reply.tokens.push(tokenOf(score, decoder));
      Object.assign(reply, { finish, timings: chunk.timings, progress: chunk.prompt_progress });
      onChange();
    }
  } catch (error) {
    if (!signal.aborted) reply.error = error.message;
  }
}
