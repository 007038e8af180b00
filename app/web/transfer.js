// Conversations as a file: {format, conversations}, each as store.js keeps it.

import { textOf } from "./attachments.js";
import { element, showNotice } from "./dom.js";
import { FORMAT, newId } from "./store.js";

const MAX_BYTES = 500 << 20; // A file is read as one string, and Chromium's are shorter than 512 MiB.

export function exportConversations(conversations, name) {
  const items = conversations.flatMap((each) => [",\n", JSON.stringify(each)]).slice(1);
  const file = new Blob([`{"format":${FORMAT},"conversations":[\n`, ...items, "\n]}\n"], { type: "application/json" });
  if (file.size > MAX_BYTES) return showNotice(`Past ${MAX_BYTES >> 20} MiB, export conversations one at a time.`);
  const link = element("a", { href: URL.createObjectURL(file), download: `${name}.json` });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

// A record that the page cannot show would fail at every visit, so all of it is checked before it is saved.
const isText = (value) => typeof value === "string";
const isNumber = (value) => typeof value === "number";
const optional = (isRight) => (value) => value === undefined || value === null || isRight(value);
const listOf = (isRight) => (value) => Array.isArray(value) && value.every(isRight);
const having = (members) => (value) => Object.entries(members).every(([key, isRight]) => isRight(value?.[key]));

const isPicture = having({ name: isText, url: (url) => isText(url) && url.startsWith("data:image/") });
const isTextFile = having({ name: isText, text: isText, url: (url) => url === undefined });
const isQuestion = having({
  role: (role) => role === "user",
  content: isText,
  attachments: optional(listOf((each) => isPicture(each) || isTextFile(each))),
});
const figure = optional(isNumber);
const scored = { text: isText, probability: isNumber };
const isReply = having({
  role: (role) => role === "assistant",
  content: isText,
  reasoning: isText,
  tokens: listOf(having({ ...scored, alternatives: listOf(having(scored)) })),
  model: optional(isText),
  timings: optional(having({ predicted_n: figure, predicted_per_second: figure, cache_n: figure, prompt_n: figure })),
  error: optional(isText),
});
const isConversation = having({
  updated: isNumber,
  title: optional(isText),
  nDropped: optional((count) => Number.isInteger(count) && count >= 0),
  messages: (messages) => listOf((each) => isQuestion(each) || isReply(each))(messages) && messages.length > 0,
});

function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
    throw new Error("it is not JSON, or is cut short."); // Each browser has its own words, which are for programmers.
  }
}

/** Those of the file's conversations that `known` lacks. They get new ids, so that none replaces another. */
export async function importConversations(file, known) {
  if (file.size > MAX_BYTES) throw new Error(`it is larger than ${MAX_BYTES >> 20} MiB.`);
  const { format, conversations } = parse(await textOf(file)) ?? {};
  if (format > FORMAT) throw new Error("it was saved by a newer version of cria.");
  if (!isNumber(format) || !listOf(isConversation)(conversations)) throw new Error("this page did not export it.");
  const texts = new Set(known.map(({ messages }) => JSON.stringify(messages)));
  return conversations
    .filter(({ messages }) => !texts.has(JSON.stringify(messages)))
    .map((conversation) => ({ ...conversation, format: FORMAT, id: newId() }));
}
