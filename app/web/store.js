// Saved conversations, in IndexedDB. A record is {format, id, updated, messages}, and may have a `title` and the number
// of messages that the model is no longer sent, `nDropped`. A message is {role, content}. A user's may have
// `attachments`, and reply.js adds more to the assistant's.

/** Raise it with any change that an older page would misread, and convert older records in loadConversations. */
export const FORMAT = 2;

function resultOf(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

let database;
const otherTabs = new BroadcastChannel("cria.conversations");

async function open() {
  const request = indexedDB.open("cria", 1);
  request.onupgradeneeded = () => request.result.createObjectStore("conversations", { keyPath: "id" });
  return resultOf(request);
}

/** Waits for the commit, which is when a full disk shows. */
async function transact(mode, makeRequest) {
  const transaction = (await (database ??= open())).transaction("conversations", mode);
  const request = makeRequest(transaction.objectStore("conversations"));
  transaction.commit(); // By itself it would commit later, which a page that is being left never gets to.
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

export const newId = () => crypto.getRandomValues(new Uint32Array(3)).join("-");
export const newConversation = () => ({ format: FORMAT, id: newId(), messages: [] });

export const newestFirst = (a, b) => b.updated - a.updated;

/** Newest first. Format 1 lacks only what is optional. Records in a later one are counted, and left as they are. */
export async function loadConversations() {
  const records = await transact("readonly", (store) => store.getAll());
  const conversations = records.filter(({ format }) => format <= FORMAT).sort(newestFirst);
  return { conversations, nUnreadable: records.length - conversations.length };
}

export function saveConversation(conversation) {
  const record = { ...conversation, format: FORMAT };
  otherTabs.postMessage({ id: record.id, record });
  return transact("readwrite", (store) => store.put(record));
}

export function deleteConversation({ id }) {
  otherTabs.postMessage({ id });
  return transact("readwrite", (store) => store.delete(id));
}

/** `take` gets the id of each conversation that another tab changes, and the conversation unless it is gone. */
export function onChangeElsewhere(take) {
  otherTabs.onmessage = ({ data: { id, record } }) => take(id, record?.format <= FORMAT ? record : undefined);
}
