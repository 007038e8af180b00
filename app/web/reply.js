// Asking for the next turn of a conversation, and gathering it into a message.

import { countTokens, streamChat } from "./api.js";
import { contentOf } from "./attachments.js";

const N_ALTERNATIVES = 5;

export function emptyReply() {
  return { role: "assistant", content: "", reasoning: "", tokens: [] };
}

export const hasText = ({ content, reasoning }) => Boolean(content || reasoning);

/** If the history ends in a reply, the request continues it. */
function requestFor(history, settings) {
  const messages = history.map((message) => ({
    role: message.role,
    content: contentOf(message),
    reasoning_content: message.reasoning || undefined,
  }));
  return {
    model: settings.model,
    continue_final_message: history.at(-1).role === "assistant",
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

/** Adds to `reply`, and calls `onChange` as it grows. A failure is recorded in the reply, not thrown. */
export async function generate(reply, history, settings, signal, onChange) {
  const decoder = new TextDecoder();
  const keepsTokens = !hasText(reply) || reply.tokens.length > 0; // An edited reply has none for its beginning.
  const request = requestFor(hasText(reply) ? [...history, reply] : history, settings);
  Object.assign(reply, { model: settings.model, finish: undefined, error: undefined, fullContext: undefined });
  try {
    for await (const chunk of streamChat(request, settings.key, signal)) {
      const { delta, logprobs, finish_reason: finish } = chunk.choices[0];
      reply.content += delta.content ?? "";
      reply.reasoning += delta.reasoning_content ?? "";
      if (keepsTokens) for (const score of logprobs?.content ?? []) reply.tokens.push(tokenOf(score, decoder));
      Object.assign(reply, { finish, timings: chunk.timings, progress: chunk.prompt_progress });
      onChange();
    }
  } catch (error) {
    if (!signal.aborted) Object.assign(reply, { error: error.message, fullContext: error.details?.n_ctx });
  }
}

/** Where the oldest turn begins with which the history takes at most `nTokens`, or else the newest turn. */
export async function firstTurnWithin(history, nTokens, settings) {
  const starts = history.flatMap(({ role }, index) => (role === "user" ? [index] : []));
  let [tooOld, chosen] = [0, starts.length - 1];
  while (tooOld + 1 < chosen) {
    const middle = (tooOld + chosen) >> 1;
    const request = requestFor(history.slice(starts[middle]), settings);
    if ((await countTokens(request, settings.key).catch(() => Infinity)) > nTokens) tooOld = middle;
    else chosen = middle;
  }
  return starts[chosen];
}
