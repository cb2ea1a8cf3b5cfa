// Making CSV and zip files in the browser.

import { element } from "./dom.js";

const KEEP_ADDRESS_MS = 60_000;
const ZIP_VERSION = 20;
const NAMES_ARE_UTF8 = 0x800;
const FIRST_ZIP_DATE = 0x21;

export function save(download, blob) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEEP_ADDRESS_MS);
}

/** As in `predict`, text that a spreadsheet would run as a formula gets a `'` before it. */
function csvCell(value) {
  if (typeof value === "number") return String(value);
  const isFormula = /^[=+\-@\t\r]/.test(value) && !/^[+-]?\d+(\.\d+)?$/.test(value);
  const cell = isFormula ? `'${value}` : value;
  return /[",;\n\r]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;
}

export function asCsv(rows) {
  const lines = rows.map((row) => `${row.map(csvCell).join(",")}\n`);
  // Excel reads a file as UTF-8 only if it starts with a byte order mark.
  const mark = lines.some((line) => /[^\0-\x7f]/.test(line)) ? "\ufeff" : "";
  return new Blob([mark, ...lines], { type: "text/csv" });
}

function crc32(bytes) {
  let crc = ~0;
  for (const byte of bytes) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  }
  return ~crc >>> 0;
}

/** These give the two or the four bytes of each number, lowest first. */
const shorts = (...values) => values.flatMap((value) => [value & 255, (value >>> 8) & 255]);
const longs = (...values) => values.flatMap((value) => shorts(value, value >>> 16));

/** Return a zip of these names and bytes. They are stored as they are, since a PNG is compressed. */
export function asZip(files) {
  const entries = [];
  const directory = [];
  let offset = 0;
  for (const [path, bytes] of files) {
    const name = new TextEncoder().encode(path);
    const facts = [
      ...shorts(ZIP_VERSION, NAMES_ARE_UTF8, 0, 0, FIRST_ZIP_DATE),
      ...longs(crc32(bytes), bytes.length, bytes.length),
      ...shorts(name.length, 0),
    ];
    const header = Uint8Array.of(...longs(0x04034b50), ...facts, ...name);
    const place = [...shorts(0, 0, 0), ...longs(0, offset)];
    directory.push(Uint8Array.of(...longs(0x02014b50), ...shorts(ZIP_VERSION), ...facts, ...place, ...name));
    entries.push(header, bytes);
    offset += header.length + bytes.length;
  }
  const sizes = [...shorts(0, 0, files.length, files.length), ...longs(new Blob(directory).size, offset)];
  const end = Uint8Array.of(...longs(0x06054b50), ...sizes, ...shorts(0));
  return new Blob([...entries, ...directory, end], { type: "application/zip" });
}
