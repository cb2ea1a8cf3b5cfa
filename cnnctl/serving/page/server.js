// Asking the server, and noticing when its model is no longer the one that this page was made for.

import { byId } from "./dom.js";

const GONE = "The server does not answer. Is it still running?";

const describe = async () => (await fetch("model")).json();
const identity = (description) => JSON.stringify({ ...description, file_changed: null });

export const model = await describe();

/** Whether answers have this column of `predict`, and not a class of the same name. */
export const has = (key) => model.columns.includes(key) && !model.output_columns.includes(key);

/** A fault that all further inputs would meet too. */
export class ServerFault extends Error {}

/** Show whether the model has changed, and return whether the server still has the same one. */
export async function checkModel() {
  const now = await describe();
  const isSame = identity(now) === identity(model);
  byId("replaced").hidden = isSame;
  byId("outdated").hidden = !(isSame && now.file_changed);
  return isSame;
}

/** Return the reply of `/predict`, which has `predictions` or an `error`. */
export async function ask(body, options = {}) {
  const query = new URLSearchParams(model.classes.length ? { probabilities: true, ...options } : options);
  let reply, isSame;
  try {
    reply = await (await fetch(`predict?${query}`, { method: "POST", body })).json();
    isSame = await checkModel();
  } catch {
    throw new ServerFault(GONE);
  }
  if (!isSame) throw new ServerFault("There is no answer, since the model has changed.");
  return reply;
}

export async function askAboutPicture(file, options) {
  if (!file.size) return { error: "This file is empty." };
  if (file.size > model.limits.body_bytes) return { error: "This file is too large. Start serve with a larger --max-body." };
  const form = new FormData();
  form.append("files", file, "picture");
  const reply = await ask(form, options);
  return reply.error ? { error: reply.error.replace("input 0 (picture): ", "This file ") } : reply;
}

/** Return the server's message without its name for the request. */
export const plainly = (message) => message.replace(/^(inputs?( 0)?|the array): /, "");
