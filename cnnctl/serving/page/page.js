// Labels, column names and file names are other people's text, so they only ever become text nodes.

const MOST_SHARES = 8;
const MOST_FIELDS = 100;
const MOST_CHOICES = 1000;

const byId = (id) => document.getElementById(id);
const model = await (await fetch("model")).json();
const answers = byId("answers");
let turn = 0;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const text = (className, ...children) => element("p", { className }, ...children);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const number = (value) => String(Math.abs(value) >= 1e4 ? Math.round(value) : +value.toPrecision(4));
const asPng = (base64) => `data:image/png;base64,${base64}`;

function headline(main, aside = "", isAlert = false) {
  return text(isAlert ? "headline alert" : "headline", main, element("span", {}, aside));
}

// What an answer says

function outputsOf(row) {
  const names = model.classes.length ? model.classes : model.targets;
  return names.map((name, index) => ({ name, index, value: row[model.output_columns[index]] }));
}

function shares(row) {
  const ranked = outputsOf(row).sort((first, second) => second.value - first.value);
  const shown = model.colours.length ? ranked.filter((each) => each.value) : ranked.slice(0, MOST_SHARES);
  return shown.map(({ name, index, value }) => {
    const label = element("span", {}, name);
    const parts = [label, element("div", { className: "bar" }), element("span", {}, percent(value))];
    const line = element("div", { className: "share" }, ...parts);
    line.style.setProperty("--share", percent(value));
    if (model.colours.length) {
      line.style.setProperty("--colour", model.colours[index]);
      label.prepend(element("span", { className: "swatch" }));
    }
    return line;
  });
}

function verdict(row) {
  const has = (key) => model.columns.includes(key) && !model.output_columns.includes(key);
  const lines = [];
  if (has("label")) {
    lines.push(headline(row.label, percent(row.confidence)));
  } else if (has("anomalous")) {
    const scale = `score ${number(row.score)}; the threshold is ${number(model.threshold)}`;
    lines.push(headline(row.anomalous ? "Anomalous" : "Normal", scale, row.anomalous));
  } else if (has("error")) {
    lines.push(headline(number(row.error), "reconstruction error; higher is stranger"));
  } else if (has("mask")) {
    const download = `${row.input.replace(/\.[^.]*$/, "")}-mask.png`;
    lines.push(text("", element("a", { href: asPng(row.mask), download }, "Save the mask")));
  } else if (model.classes.length) {
    const chosen = outputsOf(row).filter((each) => each.value >= (model.threshold ?? 0.5));
    lines.push(headline(chosen.map((each) => each.name).join(", ") || "No label"));
  } else {
    lines.push(...outputsOf(row).map((each) => headline(number(each.value), each.name)));
  }
  if (has("unfamiliar") && row.unfamiliar) {
    const warning = "Unfamiliar: this is unlike what the model was trained on, so doubt the answer.";
    lines.push(text("warning", warning));
  }
  return lines;
}

function pictureOf(row, file) {
  const alt = row.explanation ? `The picture under its ${model.colours.length ? "mask" : "heat map"}` : "";
  const picture = element("img", { alt });
  picture.src = row.explanation ? asPng(row.explanation) : URL.createObjectURL(file);
  picture.onload = () => URL.revokeObjectURL(picture.src);
  picture.onerror = () => picture.remove(); // most browsers draw neither TIFF nor HEIC
  if (!row.explanation || model.colours.length) return [picture];
  const meaning = model.output_columns.length
    ? `Yellow marks what speaks for ${byId("explained").value || "the answer"}.`
    : "Yellow marks what is odd.";
  return [picture, text("note", meaning)];
}

// Asking

async function answer(body, file) {
  const query = new URLSearchParams();
  if (model.classes.length) query.set("probabilities", "true");
  if (file && model.explains) query.set("explain", "true");
  if (file && byId("explained").value) query.set("class", byId("explained").value);
  let reply;
  try {
    reply = await (await fetch(`predict?${query}`, { method: "POST", body })).json();
  } catch {
    reply = { error: "The server does not answer. Is it still running?" };
  }
  if (reply.error) {
    const fault = reply.error.replace(`input 0 (${file?.name}): `, "This file ");
    return [text("warning error", fault.replace(/^(inputs?( 0)?|the array): /, ""))];
  }
  const [row] = reply.predictions;
  return [
    ...verdict(row),
    ...(file ? pictureOf(row, file) : []),
    ...(model.classes.length ? shares(row) : []),
    ...(reply.notices ?? []).map((notice) => text("note", notice.replace(/^(inputs|the array): /, "Note: "))),
  ];
}

/** Each of `requests` is a body and, for a picture, its file. A newer call takes over. */
async function show(requests) {
  const own = ++turn;
  const cards = requests.map(() => element("article", {}, text("note", "Working…")));
  answers.replaceChildren(...cards);
  for (const [index, [body, file]] of requests.entries()) {
    const parts = await answer(body, file);
    if (own !== turn) return;
    cards[index].replaceChildren(...(file ? [text("note", file.name)] : []), ...parts);
    if (!index) cards[0].scrollIntoView({ block: "nearest" });
  }
}

// The three kinds of input

function offerPictures() {
  let latest = [];
  function send(files) {
    if (!files.length) return;
    latest = [...files];
    show(latest.map((file) => {
      const form = new FormData();
      form.append("files", file);
      return [form, file];
    }));
  }
  byId("drop").hidden = false;
  byId("files").onchange = ({ target }) => {
    send(target.files);
    target.value = "";
  };
  document.onpaste = (event) => send(event.clipboardData.files);
  document.ondragover = document.ondragleave = document.ondrop = (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", event.type === "dragover");
    if (event.type === "drop") send(event.dataTransfer.files);
  };
  const names = model.explained_outputs;
  if (names.length > 1) {
    const options = names.slice(0, MOST_CHOICES).map((name) => new Option(name, name));
    if (model.classes.length) options.unshift(new Option("the answer", ""));
    byId("explained").append(...options);
    byId("explained").onchange = () => send(latest);
    byId("choice").hidden = false;
  }
}

function onSubmit(id, input) {
  byId(id).hidden = false;
  byId(id).onsubmit = (event) => {
    event.preventDefault();
    show([[JSON.stringify({ inputs: [input()] })]]);
  };
}

function control(column) {
  if (column.type === "category") {
    return element("select", {}, ...["", ...column.categories].map((name) => new Option(name, name)));
  }
  if (column.type === "date") return element("input", { placeholder: "2024-12-31" });
  // A field of the type "number" would drop what it cannot read, and make 354 of 35o4.
  return element("input", { autocomplete: "off", spellcheck: false });
}

function offerRow() {
  const columns = model.input_columns;
  const controls = columns.map(control);
  byId("fields").append(...columns.map(({ name, unit }, index) => {
    const label = element("span", {}, unit ? `${name} (${unit})` : name);
    return element("label", { className: "field" }, label, controls[index]);
  }));
  onSubmit("row", () => controls.map(({ value }, index) => {
    if (value.trim() === "") return null;
    // The text is sent as typed, with the unit that the field's label shows if it has none.
    const { unit } = columns[index];
    return unit && /^[-+\d.,\s]+$/.test(value) ? `${value} ${unit}` : value;
  }));
}

function offerArray() {
  const shape = model.input_shape;
  const isSignal = shape.length === 2 && shape[1] > 1;
  const layout = isSignal ? `a line of ${shape[1]} for each step` : "parted by spaces or commas";
  byId("shape").textContent = `One input of ${shape.join(" × ")} numbers: ${layout}, or as JSON`;
  onSubmit("array", () => {
    const written = byId("numbers").value.trim();
    try {
      if (written.startsWith("[")) return JSON.parse(written);
    } catch {
      return [written];
    }
    // A word stays one, for the server to refuse.
    const numbers = (line) => line.split(/[\s,;]+/).filter(Boolean).map((each) => (isNaN(each) ? each : +each));
    const lines = written.split("\n").map(numbers).filter((line) => line.length);
    return shape.length > 1 && lines.length > 1 ? lines : lines.flat();
  });
}

document.title = `${model.name} – cnnctl`;
byId("name").textContent = model.name;
const kinds = model.classes.length ? `, ${model.classes.length} classes` : "";
byId("about").textContent = `${model.task}${kinds}`;
if (model.takes.includes("pictures")) offerPictures();
else if (model.takes.includes("rows") && (model.input_columns.length <= MOST_FIELDS || !model.takes.includes("arrays"))) offerRow();
else offerArray();
