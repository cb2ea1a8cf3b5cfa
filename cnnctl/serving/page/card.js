// The card that shows one answer in full, with its picture.

import { byId, counted, element, number, percent, styled, text } from "./dom.js";
import { save } from "./saving.js";
import { askAboutPicture, has, model, plainly } from "./server.js";

const MAX_SHARES = 8;
const MAX_CHOICES = 1000;

const card = byId("card");
const overlayName = has("objects") ? "boxes" : has("mask") ? "mask" : "heat map";
let shown = null;
let latestRequest = 0;

function headline(main, aside = "", isAlert = false) {
  return text(isAlert ? "headline alert" : "headline", main, element("span", {}, aside));
}

function outputsOf(row) {
  const names = model.classes.length ? model.classes : model.targets;
  return names.map((name, index) => ({ name, index, value: row[model.output_columns[index]] }));
}

/** Return a bar for each class, with its probability, its share of the pixels or its count. */
function shares(row) {
  const ranked = outputsOf(row).sort((first, second) => second.value - first.value);
  const listed = model.colours.length ? ranked.filter((each) => each.value) : ranked.slice(0, MAX_SHARES);
  const [whole, write] = has("objects") ? [row.objects.length, String] : [1, percent];
  return listed.map(({ name, index, value }) => {
    const swatch = model.colours.length ? [element("span", { className: "swatch" })] : [];
    const label = element("span", {}, ...swatch, name);
    const parts = [label, element("div", { className: "bar" }), element("span", {}, write(value))];
    const style = { share: percent(value / whole), colour: model.colours[index] ?? "" };
    return styled(element("div", { className: "share" }, ...parts), style);
  });
}

function verdict({ row, mask }) {
  if (has("label")) return [headline(row.label, percent(row.confidence))];
  if (has("objects")) return [headline(counted(row.objects.length, "object"))];
  if (has("error")) return [headline(number(row.error), "reconstruction error; higher is stranger")];
  if (has("anomalous")) {
    const scale = `score ${number(row.score)}; the threshold is ${number(model.threshold)}`;
    return [headline(row.anomalous ? "Anomalous" : "Normal", scale, row.anomalous)];
  }
  if (mask) {
    const onclick = () => save(row.mask.split("/").at(-1), new Blob([mask]));
    return [text("", element("button", { className: "plain", onclick }, "Save the mask"))];
  }
  if (!model.classes.length) return outputsOf(row).map((each) => headline(number(each.value), each.name));
  const chosen = outputsOf(row).filter((each) => each.value >= (model.threshold ?? 0.5));
  return [headline(chosen.map((each) => each.name).join(", ") || "No label")];
}

function colourScale() {
  const meaning = has("anomalous")
    ? "How odd each part is. Yellow is past the threshold, though a small spot alone raises no alarm."
    : `How much each part speaks for ${byId("explained").value || "the answer"}.`;
  const steps = model.scale.colours.map((colour) => styled(element("div"), { colour }));
  const ticks = model.scale.ticks.map(([place, label]) => styled(element("span", {}, label), { place }));
  return [text("note", meaning), element("div", { className: "scale" }, ...steps, ...ticks)];
}

/** Only the picture on the card is explained, so that a large folder is answered quickly. */
async function drawPicture(answer) {
  const request = ++latestRequest;
  const figure = card.querySelector("figure");
  const options = { original: true, explain: model.explains };
  if (byId("explained").value) options.class = byId("explained").value;
  const reply = await askAboutPicture(answer.file, options).catch((fault) => ({ error: fault.message }));
  if (request !== latestRequest) return;
  if (reply.error) return figure.replaceChildren(text("note", reply.error));
  const { original, explanation } = reply.predictions[0];
  const picture = (className, alt, base64) => element("img", { className, alt, src: `data:image/png;base64,${base64}` });
  figure.replaceChildren(picture(explanation ? "bare" : "", "The picture", original));
  if (explanation) figure.append(picture("overlaid", `The picture with its ${overlayName}`, explanation));
  if (model.scale) figure.append(element("div", { className: "overlaid" }, ...colourScale()));
}

/** Show an answer, or a fault as `{error}`, or nothing. */
export function showCard(answer) {
  shown = answer;
  latestRequest++;
  card.classList.remove("stale");
  byId("viewing").hidden = !(answer?.file && answer.row && model.explains);
  if (!answer) return card.replaceChildren(text("note", "The answer will appear here."));
  card.replaceChildren(text("note", answer.name ?? ""));
  if (answer.error) return card.append(text("warning error", plainly(answer.error)));
  card.append(...verdict(answer));
  if (has("unfamiliar") && answer.row.unfamiliar) {
    card.append(text("warning", "Unfamiliar: this is unlike what the model was trained on, so doubt the answer."));
  }
  if (answer.file) card.append(element("figure", {}, text("note", "Drawing…")));
  if (model.classes.length) card.append(...shares(answer.row));
  card.append(...(answer.notices ?? []).map((notice) => text("note", `Note: ${plainly(notice)}`)));
  if (answer.file) drawPicture(answer);
}

/** Say that the card's answer is not for what the form now holds. */
export function markStale() {
  if (!shown?.isTyped || card.classList.contains("stale")) return;
  card.classList.add("stale");
  card.prepend(text("warning staleness", "The input has changed since this answer. Press Predict again."));
}

byId("overlay-name").textContent = `Show the ${overlayName}`;
byId("overlay").onchange = () => card.classList.toggle("without-overlay", !byId("overlay").checked);
if (model.explained_outputs.length > 1) {
  const options = model.explained_outputs.slice(0, MAX_CHOICES).map((name) => new Option(name, name));
  if (model.classes.length) options.unshift(new Option(has("objects") ? "all classes" : "the answer", ""));
  byId("explained").append(...options);
  byId("explained").onchange = () => drawPicture(shown);
  byId("choice").hidden = false;
}
