// The worklist as a CSV file: the columns of `predict`, the inputs used and the ids.
import { model } from "./api.js";
import { rankCases } from "./cases.js";
import { createElement } from "./dom.js";

const EXTRA_COLUMNS = ["lesion", "image_count", "image_type", "threshold", "model_id", "request_id"];

export function downloadCsv() {
  const header = [...model.columns, ...model.fields.map((field) => field.name), ...EXTRA_COLUMNS];
  const lines = [header, ...rankCases().map(buildRow)].map((cells) => cells.map(formatCell).join(",") + "\r\n");
  const link = createElement("a", { href: URL.createObjectURL(new Blob(lines, { type: "text/csv" })), download: "predictions.csv" });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

function buildRow({ images, lesion, values, result, error }) {
  const row = {
    ...(result ?? { status: "unreadable", reason: error?.message, model_id: model.model_id }),
    image: images.map((image) => image.name).join("; "),
    image_type: images.some((image) => image.type) ? images.map((image) => image.type).join("; ") : null,
    image_count: images.length,
    lesion,
  };
  const inputs = model.fields.map(({ name }) => (result ? result.inputs[name] : values.get(name)));
  return [...model.columns.map((name) => row[name]), ...inputs, ...EXTRA_COLUMNS.map((name) => row[name])];
}

function formatCell(value) {
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value !== "string") return value ?? "";
  // As in the files that `predict` writes, a leading apostrophe prevents formula injection.
  return `"${value.replace(/^(?='*[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;
}
