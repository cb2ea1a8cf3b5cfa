// The forms for typing in one input: a field for each column, or a box for an array's numbers.

import { markStale } from "./card.js";
import { byId, element, number } from "./dom.js";
import { model } from "./server.js";

const MAX_FIELDS = 100;

/** A word stays one, for the server to refuse. */
export const asNumber = (word) => (word.trim() === "" ? null : isNaN(word) ? word : +word);

function control(column) {
  if (column.type === "category") {
    return element("select", {}, ...["", ...column.categories].map((name) => new Option(name, name)));
  }
  if (column.type === "date") return element("input", { placeholder: "2024-12-31" });
  // A field of the type "number" would drop what it cannot read, and make 354 of 35o4.
  return element("input", { autocomplete: "off", spellcheck: false });
}

function field({ name, unit, range }, input) {
  const hint = element("small", { className: "note" });
  if (range) {
    const [low, high] = range;
    const update = () => {
      const value = asNumber(input.value) ?? low;
      const isOutside = value < low || value > high;
      hint.textContent = `${isOutside ? "outside" : "trained on"} ${number(low)} to ${number(high)}`;
      hint.classList.toggle("alert", isOutside);
    };
    input.oninput = update;
    update();
  }
  return element("label", { className: "field" }, element("span", {}, unit ? `${name} (${unit})` : name), input, hint);
}

function rowForm() {
  const columns = model.input_columns;
  const controls = columns.map(control);
  byId("fields").append(...columns.map((column, index) => field(column, controls[index])));
  return () => {
    const input = controls.map(({ value }, index) => {
      if (value.trim() === "") return null;
      // The text is sent as typed, with the unit that the field's label shows if it has none.
      const { unit } = columns[index];
      return unit && /^[-+\d.,\s]+$/.test(value) ? `${value} ${unit}` : value;
    });
    return { input, cells: new Map(columns.map(({ name }, index) => [name, input[index] ?? ""])) };
  };
}

function arrayIn(written, shape) {
  try {
    if (written.startsWith("[")) return JSON.parse(written);
  } catch {
    return [written];
  }
  const numbers = (line) => line.split(/[\s,;]+/).filter(Boolean).map(asNumber);
  const lines = written.split("\n").map(numbers).filter((line) => line.length);
  return shape.length > 1 && lines.length > 1 ? lines : lines.flat();
}

function arrayForm() {
  const shape = model.input_shape;
  const isSignal = shape.length === 2 && shape[1] > 1;
  const layout = isSignal ? `a line of ${shape[1]} for each step` : "parted by spaces or commas";
  byId("shape").textContent = `One input of ${shape.join(" × ")} numbers: ${layout}, or as JSON`;
  return () => ({ input: arrayIn(byId("numbers").value.trim(), shape) });
}

/** Show the form that suits the model. `submit` gets its `input` for the server, and any `cells`. */
export function offerForm(submit) {
  const hasFields = model.takes.includes("rows") && (model.input_columns.length <= MAX_FIELDS || !model.takes.includes("arrays"));
  const [form, read] = hasFields ? [byId("row"), rowForm()] : [byId("array"), arrayForm()];
  form.hidden = false;
  form.oninput = markStale;
  form.onsubmit = async (event) => {
    event.preventDefault();
    const sent = read();
    await submit(sent);
    if (JSON.stringify(read().input) !== JSON.stringify(sent.input)) markStale();
  };
}
